//! Sets two processes' ledgers side by side.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use memwhy_record::Device;
use memwhy_report::{Ledger, Moment, RowKind, as_text};
use serde::Serialize;

use super::{DevicePair, Member, libraries};
use crate::views::pace;

/// A device that a run did not use has 0 there.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct TotalChange {
    #[serde(serialize_with = "as_text")]
    #[cfg_attr(feature = "typescript", ts(as = "String"))]
    pub device: Device,
    /// What the total is, in words.
    pub measure: &'static str,
    pub before_bytes: u64,
    pub after_bytes: u64,
    /// A snapshot has no ledger at its peak.
    pub before_peak_bytes: Option<u64>,
    pub after_peak_bytes: Option<u64>,
    /// Steady growth at the end of the run: 0 if there was none, and `None` for a snapshot, which has no clock.
    pub before_bytes_per_second: Option<f64>,
    pub after_bytes_per_second: Option<f64>,
}

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct RowChange {
    #[serde(serialize_with = "as_text")]
    #[cfg_attr(feature = "typescript", ts(as = "String"))]
    pub device: Device,
    pub kind: RowKind,
    pub label: Option<String>,
    /// The earlier name of a library whose file name changed with its version.
    pub before_label: Option<String>,
    pub before_bytes: i64,
    pub after_bytes: i64,
}

impl RowChange {
    pub fn change(&self) -> i64 {
        self.after_bytes.saturating_sub(self.before_bytes)
    }
}

fn ledger<'a>(member: Member<'a>, device: Device, moment: Moment) -> Option<&'a Ledger> {
    member.described.ledgers.iter().find(|ledger| (ledger.device, ledger.moment) == (device, moment))
}

pub(super) fn total(before: Member, after: Member, device: DevicePair) -> TotalChange {
    let figures = |member: Member, device: Device| {
        let total = |moment| ledger(member, device, moment).map_or(0, |ledger| ledger.total_bytes);
        let has_clock = !member.observed.run.recording.is_snapshot;
        let peak = has_clock.then(|| total(Moment::Peak).max(total(Moment::Last)));
        (total(Moment::Last), peak, has_clock.then(|| pace::of(&member.observed, member.report, device)))
    };
    let (before_bytes, before_peak_bytes, before_bytes_per_second) = figures(before, device.before);
    let (after_bytes, after_peak_bytes, after_bytes_per_second) = figures(after, device.after);
    let either = ledger(after, device.after, Moment::Last).or(ledger(before, device.before, Moment::Last));
    TotalChange {
        device: device.after,
        measure: either.map_or("", |ledger| ledger.measure),
        before_bytes,
        after_bytes,
        before_peak_bytes,
        after_peak_bytes,
        before_bytes_per_second,
        after_bytes_per_second,
    }
}

pub(super) fn compare(before: Member, after: Member, devices: &[DevicePair], moment: Moment) -> Vec<RowChange> {
    let mut changes = Vec::new();
    if moment == Moment::Peak && [before, after].iter().any(|member| member.observed.run.recording.is_snapshot) {
        return changes;
    }
    for device in devices {
        let mut rows: BTreeMap<_, [(Option<&String>, i64); 2]> = BTreeMap::new();
        let ledgers = [ledger(before, device.before, moment), ledger(after, device.after, moment)];
        for (side, ledger) in ledgers.into_iter().enumerate() {
            for row in ledger.iter().flat_map(|ledger| &ledger.rows) {
                let (label, bytes) =
                    &mut rows.entry((row.kind, row.label.as_deref().map(libraries::lasting_name))).or_default()[side];
                (*label, *bytes) = (label.or(row.label.as_ref()), bytes.saturating_add(row.bytes));
            }
        }
        changes.extend(rows.into_iter().map(|((kind, _), [old, new])| RowChange {
            device: device.after,
            kind,
            label: new.0.or(old.0).cloned(),
            before_label: old.0.filter(|_| new.0.is_some() && new.0 != old.0).cloned(),
            before_bytes: old.1,
            after_bytes: new.1,
        }));
    }
    changes.sort_by_key(|row| Reverse(row.change().unsigned_abs()));
    changes
}
