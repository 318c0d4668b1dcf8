//! The verdict on a job.

use memwhy_record::Device;
use serde::Serialize;

use crate::{
    Cause, Finding, HolderPath, Iteration, Keeping, Ledger, PeakBreakdown, Place, RowKind, Severity, Usage,
    as_optional_text, as_text,
};

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub outcome: Outcome,
    /// The GPUs in order, and then the host.
    pub usage: Vec<Usage>,
    /// Problems first, what caused a failure first among those, and then by bytes.
    pub findings: Vec<Finding>,
    /// What grew and then stopped, which is normal.
    pub settled: Vec<Settled>,
    /// What memwhy could not see or could not explain.
    pub caveats: Vec<String>,
    /// The ledger rows that rose with nothing to cover them. Each has a caveat too.
    pub doubts: Vec<Doubt>,
    /// For `why --reasons` and `diff`.
    #[serde(skip)]
    pub judgements: Vec<Judgement>,
    /// Something went unseen, or grew or failed with no cause found, so having no problem is no clean bill of health.
    pub inconclusive: bool,
    pub processes: Vec<ProcessReport>,
    /// One for each node that ran more than one process.
    pub trees: Vec<TreeTotal>,
    #[serde(skip)]
    pub working_folder: String,
}

impl Report {
    pub fn has_problem(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Problem)
    }

    /// Whether a reader who wants to mend the problems needs this finding. A note that is about other memory, or
    /// that is small beside the problem, can wait.
    pub fn bears_on_outcome(&self, finding: &Finding) -> bool {
        const SMALLEST_PART: u64 = 4;
        let mut problems = self.findings.iter().filter(|it| it.severity == Severity::Problem).peekable();
        finding.severity == Severity::Problem
            || problems.peek().is_none()
            || problems.any(|it| it.device == finding.device && finding.bytes >= it.bytes / SMALLEST_PART)
    }

    pub fn headline(&self) -> Headline {
        match () {
            () if self.has_problem() => Headline::Problem,
            () if !self.processes.iter().any(|process| process.examined) => Headline::SawNothing,
            () if self.inconclusive => Headline::Inconclusive,
            () if self.findings.iter().any(Finding::is_leak) => Headline::SmallLeak,
            () => Headline::Healthy,
        }
    }
}

/// The verdict in a word.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Headline {
    Problem,
    SawNothing,
    Inconclusive,
    /// Something grows with no purpose or end in sight, but not yet by enough to be a problem.
    SmallLeak,
    Healthy,
}

#[derive(Clone, Debug, Serialize)]
pub struct Doubt {
    pub pid: u32,
    #[serde(serialize_with = "as_text")]
    pub device: Device,
    pub kind: RowKind,
    pub library: Option<String>,
    pub bytes: u64,
    pub is_still_rising: bool,
    /// The lines that allocated most of it, largest first.
    pub places: Vec<Place>,
}

/// What was decided about one holder, or about blocks that have none, and why.
#[derive(Clone, Debug)]
pub struct Judgement {
    pub pid: u32,
    pub device: Device,
    pub holder: Option<HolderPath>,
    pub library: Option<String>,
    pub allocated_at: Option<Place>,
    pub bytes: u64,
    pub reported: Option<(Severity, &'static Cause)>,
    /// If it grows.
    pub keeping: Option<Keeping>,
    pub pace: Option<(Iteration, f64)>,
    pub reasons: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Outcome {
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    #[serde(serialize_with = "as_optional_text")]
    #[cfg_attr(feature = "typescript", ts(as = "Option<String>"))]
    pub out_of_memory: Option<Device>,
    /// False while the program runs, and if the supervisor died before it.
    pub finished: bool,
    /// memwhy had attached, and the program went on after it left.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[cfg_attr(feature = "typescript", ts(as = "Option<bool>", optional))]
    pub left_running: bool,
    pub seconds: f64,
    /// When the memory ran out. The program may take a while longer to end.
    pub failed_at_seconds: Option<f64>,
    /// The tightest limit on the host's memory.
    pub limit: Option<HostLimit>,
    /// Whether the kernel's out-of-memory killer ended a process of the job.
    pub killed_for_memory: bool,
    /// That kill was not seen; the job vanished with next to no memory left.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[cfg_attr(feature = "typescript", ts(as = "Option<bool>", optional))]
    pub kill_is_inferred: bool,
}

impl Outcome {
    pub fn succeeded(&self) -> bool {
        self.exit_code == Some(0)
    }
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct HostLimit {
    /// `machine`, `cgroup` or `Ray node`.
    pub kind: &'static str,
    pub bytes: u64,
}

impl HostLimit {
    pub const RAYS: &str = "Ray node";

    pub fn is_rays(&self) -> bool {
        self.kind == Self::RAYS
    }

    /// `the cgroup's`.
    pub fn whose(&self) -> String {
        format!("the {}'s", self.kind)
    }
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Settled {
    pub pid: u32,
    #[serde(serialize_with = "as_text")]
    #[cfg_attr(feature = "typescript", ts(as = "String"))]
    pub device: Device,
    pub holder: HolderPath,
    pub bytes: u64,
    pub trend: Settling,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "kebab-case")]
pub enum Settling {
    LevelledOff,
    Released,
    ClearedPeriodically,
}

#[derive(Clone, Debug, Serialize)]
pub struct ProcessReport {
    pub pid: u32,
    pub parent_pid: u32,
    pub rank: Option<u32>,
    pub node: String,
    pub name: Option<String>,
    /// Whether its heap was walked. If not, no finding means no knowledge.
    pub examined: bool,
    /// In Unix time.
    #[serde(skip)]
    pub lifetime: std::ops::Range<f64>,
    pub ledgers: Vec<Ledger>,
    pub peaks: Vec<PeakBreakdown>,
}

/// A process tree at its largest, by PSS, so that shared pages count once.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct TreeTotal {
    pub node: String,
    pub processes: usize,
    pub proportional_bytes: u64,
    /// When that was. `None` for a single reading.
    pub seconds: Option<f64>,
}
