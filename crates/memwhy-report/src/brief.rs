//! The short form of a report, for a baseline or an assistant. It has no process id, no time and no path of one machine, and
//! can be read back, as can a whole report's JSON.

use serde::{Deserialize, Serialize};

use crate::{Consumer, Finding, Place, Remedy, Report, Setting, Severity, Usage};

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Brief {
    pub outcome: BriefOutcome,
    pub usage: Vec<BriefUsage>,
    pub inconclusive: bool,
    /// Why it is inconclusive.
    #[serde(default)]
    pub caveats: Vec<String>,
    pub findings: Vec<BriefFinding>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct BriefOutcome {
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub out_of_memory: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct BriefUsage {
    pub device: String,
    pub peak_bytes: u64,
    pub allocated_bytes: Option<u64>,
    #[serde(default)]
    pub idle_bytes: u64,
    pub limit_bytes: Option<u64>,
    pub limit_kind: Option<String>,
    #[serde(default)]
    pub largest: Vec<BriefConsumer>,
    #[serde(default)]
    pub lines: Vec<BriefLine>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct BriefConsumer {
    pub holder: Option<String>,
    pub description: String,
    pub bytes: u64,
    pub bytes_per_iteration: Option<f64>,
    pub allocated_at: Option<BriefPlace>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct BriefLine {
    #[serde(flatten)]
    pub place: BriefPlace,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct BriefPlace {
    /// From the folder that the program ran in, or from the top of its package.
    pub file: String,
    pub line: u32,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct BriefFinding {
    pub cause: String,
    pub severity: Severity,
    pub device: String,
    pub bytes: u64,
    pub holder: Option<String>,
    pub kept_at: Option<BriefPlace>,
    pub allocated_at: Option<BriefPlace>,
    pub summary: String,
    pub why: String,
    pub fix: String,
    pub remedies: Option<Vec<Remedy>>,
}

impl std::fmt::Display for BriefPlace {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}:{}", self.file, self.line)
    }
}

/// A file outside the folder keeps its whole path.
pub fn from_folder<'a>(file: &'a str, folder: &str) -> &'a str {
    file.strip_prefix(folder).and_then(|rest| rest.strip_prefix('/')).unwrap_or(file)
}

/// The folder that the program ran in.
struct Folder<'a>(&'a str);

impl Brief {
    pub fn of(report: &Report) -> Self {
        let (outcome, folder) = (&report.outcome, Folder(&report.working_folder));
        let findings = report.findings.iter().filter(|it| report.bears_on_outcome(it));
        Self {
            outcome: BriefOutcome {
                exit_code: outcome.exit_code,
                signal: outcome.signal,
                out_of_memory: outcome.out_of_memory.map(|device| device.to_string()),
            },
            usage: report.usage.iter().map(|it| folder.usage(it)).collect(),
            inconclusive: report.inconclusive,
            caveats: if report.inconclusive { report.caveats.clone() } else { Vec::new() },
            findings: findings.map(|it| folder.finding(it)).collect(),
        }
    }
}

impl Folder<'_> {
    fn path(&self, file: &str) -> String {
        let in_package = file.rsplit_once("-packages/").map(|(_, inside)| inside);
        in_package.unwrap_or_else(|| from_folder(file, self.0)).to_owned()
    }

    fn place(&self, place: &Place) -> BriefPlace {
        BriefPlace { file: self.path(&place.file), line: place.line }
    }

    fn usage(&self, usage: &Usage) -> BriefUsage {
        let &Usage { peak_bytes, allocated_bytes, idle_bytes, limit_bytes, .. } = usage;
        let consumer = |it: &Consumer| BriefConsumer {
            holder: it.holder.as_deref().map(str::to_owned),
            description: it.description.clone(),
            bytes: it.bytes,
            bytes_per_iteration: it.bytes_per_iteration.map(f64::round),
            allocated_at: it.allocated_at.as_ref().map(|place| self.place(place)),
        };
        BriefUsage {
            device: usage.device.to_string(),
            peak_bytes,
            allocated_bytes,
            idle_bytes,
            limit_bytes,
            limit_kind: usage.limit_kind.map(str::to_owned),
            largest: usage.largest.iter().map(consumer).collect(),
            lines: usage.lines.iter().map(|it| BriefLine { place: self.place(&it.place), bytes: it.bytes }).collect(),
        }
    }

    fn finding(&self, finding: &Finding) -> BriefFinding {
        let setting = |it: &Setting| Setting { file: it.file.as_deref().map(|file| self.path(file)), ..it.clone() };
        let remedy = |it: &Remedy| Remedy {
            setting: it.setting.as_ref().map(setting),
            other_settings: it.other_settings.iter().map(setting).collect(),
            ..it.clone()
        };
        BriefFinding {
            cause: finding.cause.name.to_owned(),
            severity: finding.severity,
            device: finding.device.to_string(),
            bytes: finding.bytes,
            holder: finding.holder.as_deref().map(str::to_owned),
            kept_at: finding.kept_at.as_ref().map(|place| self.place(place)),
            allocated_at: finding.allocated_at.as_ref().map(|place| self.place(place)),
            summary: finding.summary.clone(),
            why: finding.why.clone(),
            fix: finding.fix.clone(),
            remedies: finding.remedies.as_ref().map(|all| all.iter().map(remedy).collect()),
        }
    }
}
