//! What every view renders. Serialized, it is the public JSON: fields may be added, never renamed or removed.

use memwhy_record::{Device, Frame};
use serde::{Serialize, Serializer};

use crate::{Cause, Ledger, PeakBreakdown};

pub const SCHEMA: u32 = 1;

pub(crate) fn as_text<S: Serializer>(value: &impl ToString, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(&value.to_string())
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub outcome: Outcome,
    /// Problems first, then by bytes.
    pub findings: Vec<Finding>,
    /// What grew and then stopped, which is normal.
    pub settled: Vec<Settled>,
    /// What memwhy could not see or could not explain.
    pub caveats: Vec<String>,
    /// Something went unseen or grew with no cause found, so having no problem is no clean bill of health.
    pub inconclusive: bool,
    pub processes: Vec<ProcessReport>,
    /// One for each node that ran more than one process.
    pub trees: Vec<TreeTotal>,
}

impl Report {
    pub(crate) fn sort_findings(&mut self) {
        self.findings.sort_by_key(|finding| (finding.severity, std::cmp::Reverse(finding.bytes)));
    }

    pub fn has_problem(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Problem)
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Outcome {
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub out_of_memory: Option<String>,
    /// False while the program runs, and if the supervisor died before it.
    pub finished: bool,
    pub seconds: f64,
    /// The tightest limit on the host's memory.
    pub limit: Option<HostLimit>,
    /// Whether the kernel's out-of-memory killer ended a process of the job.
    pub killed_for_memory: bool,
}

impl Outcome {
    pub fn succeeded(&self) -> bool {
        self.exit_code == Some(0)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct HostLimit {
    /// `machine` or `cgroup`.
    pub kind: &'static str,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Problem,
    Note,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub cause: &'static Cause,
    pub severity: Severity,
    pub pid: u32,
    pub node: String,
    #[serde(serialize_with = "as_text")]
    pub device: Device,
    /// What the fix would give back, when that was largest.
    pub bytes: u64,
    /// The standard error of `bytes`, where it comes from samples.
    pub error_bytes: Option<u64>,
    pub holder: Option<String>,
    pub allocated_at: Option<Place>,
    pub summary: String,
    /// The mechanism, in plain words.
    pub why: String,
    pub fix: String,
    pub bytes_per_second: Option<f64>,
    /// From the end of the recording, at that rate.
    pub seconds_to_limit: Option<f64>,
    /// How many objects `holder` stands for.
    pub members: Option<u64>,
    /// Further lines of proof: where the bytes are below the holder, who else holds them, the native stack.
    pub evidence: Vec<Evidence>,
    /// The other processes with the same finding.
    pub also_in: Vec<u32>,
}

impl Finding {
    /// Adds a line of proof.
    pub(crate) fn prove(&mut self, label: &'static str, text: impl Into<String>) {
        self.evidence.push(Evidence { label, text: text.into() });
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Evidence {
    pub label: &'static str,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    pub file: String,
    pub line: u32,
    pub function: String,
    /// Lets a renderer make sure that the file still has the text that ran.
    #[serde(skip)]
    pub source_checksum: Option<u32>,
    /// The line itself, where there is no file to read it from: a notebook's cell.
    #[serde(skip)]
    pub text: Option<String>,
}

impl From<&Frame> for Place {
    fn from(frame: &Frame) -> Self {
        Self {
            file: frame.file.clone(),
            line: frame.line,
            function: frame.function.clone(),
            source_checksum: frame.source_checksum,
            text: None,
        }
    }
}

impl Place {
    /// `train.py:41`.
    pub fn short(&self) -> String {
        format!("{}:{}", memwhy_record::file_name(&self.file), self.line)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Settled {
    pub pid: u32,
    #[serde(serialize_with = "as_text")]
    pub device: Device,
    pub holder: String,
    pub bytes: u64,
    pub trend: Settling,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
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
    pub ledgers: Vec<Ledger>,
    pub peaks: Vec<PeakBreakdown>,
}

/// A process tree at its largest, by PSS, so that shared pages count once.
#[derive(Clone, Debug, Serialize)]
pub struct TreeTotal {
    pub node: String,
    pub processes: usize,
    pub proportional_bytes: u64,
}
