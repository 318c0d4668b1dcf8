//! All that two brief reports can tell: the peaks, and which problems came and went.

use memwhy_report::{Brief, BriefFinding, BriefOutcome, Severity};
use serde::Serialize;

use super::peaks::{Increase, PeakChange, compare_peaks};

#[derive(Debug, Serialize)]
pub struct BriefDiff {
    pub peaks: Vec<PeakChange>,
    pub new_problems: Vec<BriefFinding>,
    pub gone_problems: Vec<BriefFinding>,
    /// The device that ran out in the later run alone.
    pub out_of_memory: Option<String>,
    /// Why the later run's peak may be too low.
    pub caveats: Vec<String>,
    /// A comparison of recordings has these, so its readers expect them.
    ledger: [(); 0],
    environment: [(); 0],
}

impl BriefDiff {
    pub fn of(before: &Brief, after: &Brief) -> Self {
        let only_in = |one: &Brief, other: &Brief| {
            let is_same = |a: &BriefFinding, b: &BriefFinding| (&a.cause, &a.holder) == (&b.cause, &b.holder);
            let problems = one.findings.iter().filter(|it| it.severity == Severity::Problem);
            problems.filter(|it| !other.findings.iter().any(|other| is_same(it, other))).cloned().collect()
        };
        let ending = |outcome: &BriefOutcome| (outcome.exit_code, outcome.signal);
        let has_failed = after.outcome.exit_code != Some(0) && ending(&after.outcome) != ending(&before.outcome);
        let caveat = match () {
            () if before.usage.is_empty() || after.usage.is_empty() => Some("One of the runs has no peak to compare."),
            () => has_failed
                .then_some("The later run did not end as the earlier one did, so it may not have reached its peak."),
        };
        Self {
            peaks: compare_peaks(before, after),
            new_problems: only_in(after, before),
            gone_problems: only_in(before, after),
            out_of_memory: after.outcome.out_of_memory.clone().filter(|_| before.outcome.out_of_memory.is_none()),
            caveats: caveat.into_iter().map(str::to_owned).collect(),
            ledger: [],
            environment: [],
        }
    }

    /// A sentence for each.
    pub fn failures(&self, increase: Increase) -> Vec<String> {
        let ran_out = self.out_of_memory.iter().map(|device| format!("The later run ran out of memory ({device})."));
        ran_out.chain(self.peaks.iter().filter(|peak| peak.exceeds(increase)).map(PeakChange::in_words)).collect()
    }
}
