//! What changed between two runs. Serialized, [`Diff`] is the public JSON: fields may be added, never renamed or removed.

mod briefs;
mod culprits;
mod cures;
mod differences;
mod findings;
mod holders;
mod libraries;
mod pairing;
mod peaks;
mod rows;
mod summary;

use std::collections::BTreeMap;

use memwhy_record::{Device, Recording};
use memwhy_report::units::MIB;
use memwhy_report::{Brief, Moment, Outcome, ProcessReport, Report};
use serde::Serialize;

use crate::Thresholds;
use crate::accounting::analyse;
use crate::evidence::{Observed, Run};

pub use self::briefs::BriefDiff;
pub use self::culprits::Difference;
pub use self::findings::{Fate, FindingChange};
pub use self::holders::HolderChange;
pub use self::pairing::ProcessChange;
pub use self::peaks::{Increase, PeakChange};
pub use self::rows::{RowChange, TotalChange};

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Diff {
    pub verdict: Verdict,
    /// The verdict and the main change, in a sentence or two.
    pub summary: String,
    /// Of the whole job, largest change first.
    #[cfg_attr(feature = "typescript", ts(skip))]
    pub peaks: Vec<PeakChange>,
    pub before: Side,
    pub after: Side,
    /// Problems first; of those the new, then those that remain, then those that are gone.
    pub findings: Vec<FindingChange>,
    /// For each device. This, the ledgers and the holders are those of the first of `processes`.
    pub totals: Vec<TotalChange>,
    /// Every row at the last look, largest change first. A device's changes add up to that of its total.
    pub ledger: Vec<RowChange>,
    /// The same at the peak.
    pub peak_ledger: Vec<RowChange>,
    /// Largest change first.
    pub holders: Vec<HolderChange>,
    /// Likeliest culprit first.
    pub environment: Vec<Difference>,
    /// Each process with its counterpart. The pair that changed most is first.
    pub processes: Vec<ProcessChange>,
    /// What could not be compared, or makes the comparison unfair.
    pub caveats: Vec<String>,
}

/// What became of the problems. One that is new outweighs any that went.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    NewProblem,
    NotFixed,
    PartlyFixed,
    Fixed,
    /// The problems are not seen any more, but the later run is no proof.
    Unconfirmed,
    NoProblem,
}

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Side {
    pub command: Vec<String>,
    pub is_snapshot: bool,
    pub outcome: Outcome,
    /// All processes together at their largest, by PSS. `None` for a single process.
    pub tree_bytes: Option<u64>,
}

/// Whether two sizes differ by more than two runs of one program do.
pub fn is_notable(before: u64, after: u64) -> bool {
    before.abs_diff(after) >= (8 * MIB).max(before.max(after) / 50)
}

/// One run, analysed.
struct Analysed<'a> {
    recording: &'a Recording,
    report: &'a Report,
    members: Vec<Member<'a>>,
}

/// A process of it.
#[derive(Clone, Copy)]
struct Member<'a> {
    observed: Observed<'a>,
    described: &'a ProcessReport,
    report: &'a Report,
}

impl<'a> Analysed<'a> {
    fn new(run: &'a Run<'a>, report: &'a Report) -> Self {
        let members = run.processes().zip(&report.processes);
        let members = members.map(|(observed, described)| Member { observed, described, report }).collect();
        Self { recording: run.recording, report, members }
    }

    fn side(&self) -> Side {
        Side {
            command: self.recording.start.command.clone(),
            is_snapshot: self.recording.is_snapshot,
            outcome: self.report.outcome.clone(),
            tree_bytes: self.report.trees.first().map(|tree| tree.proportional_bytes),
        }
    }
}

/// A device as each run numbers it.
#[derive(Clone, Copy)]
struct DevicePair {
    before: Device,
    after: Device,
}

/// In full, and as two brief reports would have it.
pub fn diff(before: &Recording, after: &Recording, thresholds: Thresholds) -> (Diff, BriefDiff) {
    let runs = [before, after].map(|recording| Run::new(recording, thresholds));
    let reports = [before, after].map(|recording| analyse(std::slice::from_ref(recording), thresholds));
    let (before, after) = (Analysed::new(&runs[0], &reports[0]), Analysed::new(&runs[1], &reports[1]));
    let pairs = pairing::pair(&before, &after);
    let briefs = reports.each_ref().map(Brief::of);
    let mut diff = Diff {
        verdict: Verdict::NoProblem,
        summary: String::new(),
        peaks: peaks::compare_peaks(&briefs[0], &briefs[1]),
        before: before.side(),
        after: after.side(),
        findings: findings::compare(before.report, after.report),
        totals: Vec::new(),
        ledger: Vec::new(),
        peak_ledger: Vec::new(),
        holders: Vec::new(),
        environment: Vec::new(),
        processes: pairs.iter().map(ProcessChange::of).collect(),
        caveats: Vec::new(),
    };
    let mut peaks_by_package = BTreeMap::new();
    if let Some(&(Some(old), Some(new))) = pairs.first() {
        let devices = pairing::devices(old, new);
        diff.totals = devices.iter().map(|&device| rows::total(old, new, device)).collect();
        diff.ledger = rows::compare(old, new, &devices, Moment::Last);
        diff.peak_ledger = rows::compare(old, new, &devices, Moment::Peak);
        diff.holders = holders::compare(old, new, &devices);
        peaks_by_package = holders::compare_peaks(old, new);
    }
    diff.environment = culprits::rank(before.recording, after.recording, &diff, &peaks_by_package);
    summary::conclude(&mut diff, &before, &after);
    (diff, BriefDiff::of(&briefs[0], &briefs[1]))
}
