//! Which findings came, went and stayed.

use std::cmp::Reverse;

use memwhy_record::{Device, file_name};
use memwhy_report::{Finding, Report, Severity};
use serde::Serialize;

use super::libraries::lasting_name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    New,
    Remains,
    Gone,
}

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct FindingChange {
    pub fate: Fate,
    /// The graver of the two.
    pub severity: Severity,
    pub before: Option<Finding>,
    pub after: Option<Finding>,
}

impl FindingChange {
    /// The later finding, if there is one.
    pub fn finding(&self) -> Option<&Finding> {
        self.after.as_ref().or(self.before.as_ref())
    }
}

fn library(finding: &Finding) -> Option<String> {
    finding.library.as_deref().map(lasting_name)
}

fn is_same_kind(a: &Finding, b: &Finding) -> bool {
    a.cause == b.cause && (a.device == Device::HOST) == (b.device == Device::HOST)
}

fn has_same_holder(a: &Finding, b: &Finding) -> bool {
    a.holder == b.holder && (a.holder.is_some() || library(a) == library(b))
}

/// An edit may rename the holder or move its line, and the fault be the same.
fn has_same_function(a: &Finding, b: &Finding) -> bool {
    let places = a.allocated_at.as_ref().zip(b.allocated_at.as_ref());
    places.is_some_and(|(a, b)| {
        file_name(&a.file) == file_name(&b.file)
            && a.function == b.function
            && (a.line == b.line || a.source_checksum != b.source_checksum)
    })
}

pub(super) fn compare(before: &Report, after: &Report) -> Vec<FindingChange> {
    let mut unmatched = after.findings.clone();
    let mut pairs: Vec<_> = before.findings.iter().map(|finding| (Some(finding.clone()), None)).collect();
    for is_same in [has_same_holder, has_same_function] {
        for (old, new) in &mut pairs {
            let (Some(old), None) = (old, &new) else { continue };
            let found = unmatched.iter().position(|other| is_same_kind(old, other) && is_same(old, other));
            *new = found.map(|at| unmatched.remove(at));
        }
    }
    pairs.extend(unmatched.into_iter().map(|finding| (None, Some(finding))));
    let mut changes: Vec<FindingChange> = pairs
        .into_iter()
        .map(|(before, after)| FindingChange {
            fate: match (&before, &after) {
                (None, _) => Fate::New,
                (_, None) => Fate::Gone,
                _ => Fate::Remains,
            },
            severity: before.iter().chain(&after).map(|finding| finding.severity).min().unwrap_or(Severity::Note),
            before,
            after,
        })
        .collect();
    changes.sort_by_key(|change| (change.severity, change.fate, Reverse(change.finding().map(|found| found.bytes))));
    changes
}
