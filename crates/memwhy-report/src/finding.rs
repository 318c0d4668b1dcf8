//! One thing that memwhy has to say about a program's memory.

use memwhy_record::{Device, Frame};
use serde::{Deserialize, Serialize, Serializer};

use crate::{Cause, Cure, HolderPath, as_text, units};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Problem,
    Note,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Finding {
    pub cause: &'static Cause,
    pub severity: Severity,
    pub pid: u32,
    pub node: String,
    #[serde(serialize_with = "as_text")]
    #[cfg_attr(feature = "typescript", ts(as = "String"))]
    pub device: Device,
    /// What the fix would give back, when that was largest.
    pub bytes: u64,
    /// The standard error of `bytes`, where it comes from samples.
    pub error_bytes: Option<u64>,
    pub holder: Option<HolderPath>,
    /// The statement in the user's code that stores the objects, or that calls the library that does.
    pub kept_at: Option<Place>,
    /// The calls that lead to that statement, innermost first.
    pub kept_from: Vec<Place>,
    /// The call that passes the container to that statement. A patch goes here, since other calls may pass others.
    #[serde(skip)]
    pub passed_at: Option<Place>,
    pub allocated_at: Option<Place>,
    /// The installed package whose object keeps the memory, or whose code makes the peak.
    pub owner: Option<Owner>,
    /// That package's own statement that stores the objects, closes the cycle or makes the peak.
    pub library_at: Option<Place>,
    /// The innermost of the library's calls that lead to that statement, where they were seen.
    pub library_from: Vec<Place>,
    /// What a report to the owner's maintainers needs, where the fault may be theirs.
    pub upstream: Option<String>,
    #[serde(skip)]
    pub cure: Option<Cure>,
    pub summary: String,
    /// The mechanism, in plain words.
    pub why: String,
    pub fix: String,
    /// The native library, where no Python object holds the memory.
    pub library: Option<String>,
    /// For memory that grows: what the program repeats, how often it has, and what each time adds.
    pub iteration: Option<Iteration>,
    pub iterations: Option<u64>,
    pub bytes_per_iteration: Option<f64>,
    /// What it will come to at its bound, or at the end of its loop.
    pub final_bytes: Option<u64>,
    pub keeping: Option<Keeping>,
    /// After running out: what the whole step would have needed, and the largest batch that is expected to fit.
    pub needs_bytes: Option<u64>,
    pub largest_batch: Option<u64>,
    /// The best first, which is also the `fix`.
    pub remedies: Option<Vec<Remedy>>,
    /// The command that would settle what is only estimated, in a sentence.
    pub next_step: Option<String>,
    /// The memory ran out, and this is the finding whose fix would have prevented that.
    pub caused_failure: bool,
    pub bytes_per_second: Option<f64>,
    /// From the end of the recording, at that rate.
    pub seconds_to_limit: Option<f64>,
    /// How many objects `holder` stands for.
    pub members: Option<u64>,
    /// What those are, in the plural: `tensors`.
    pub members_are: Option<String>,
    /// When they were counted, if the program went on after that.
    pub counted_at_seconds: Option<f64>,
    /// Further lines of proof: where the bytes are below the holder, who else holds them, the native stack.
    pub evidence: Vec<Evidence>,
    /// The other processes with the same finding.
    pub also_in: Vec<u32>,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Owner {
    /// The distribution's name, in lower case and with hyphens.
    pub package: String,
    pub version: String,
}

impl std::fmt::Display for Owner {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} {}", self.package, self.version)
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Remedy {
    pub text: String,
    /// With it applied.
    pub needs_bytes: u64,
    /// `None` if it is too close to tell, or the estimate is rough.
    pub fits: Option<bool>,
    /// If it is a matter of settings: the main one, and those that go with it.
    #[cfg_attr(feature = "typescript", ts(skip))]
    pub setting: Option<Setting>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "typescript", ts(skip))]
    pub other_settings: Vec<Setting>,
}

/// A value to give a key of a config file, a flag or a framework's argument.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Setting {
    /// As the user's file or command has it, if it was found there.
    pub key: String,
    pub value: serde_json::Value,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The index of the command's word that has its value, if that is where it was found.
    #[serde(skip)]
    pub word: Option<usize>,
}

impl Setting {
    pub fn is_found(&self) -> bool {
        self.file.is_some() || self.word.is_some()
    }

    /// The value as `--set` or a flag takes it.
    pub fn value_text(&self) -> String {
        self.value.as_str().map_or_else(|| self.value.to_string(), str::to_owned)
    }
}

impl Remedy {
    /// Its text and its outcome.
    pub fn in_full(&self) -> String {
        let needs = units::bytes(self.needs_bytes);
        let outcome = match self.fits {
            Some(true) => format!("about {needs}, which fits"),
            Some(false) => format!("about {needs}, which is still too much"),
            None => format!("about {needs}, which may fit"),
        };
        format!("{} The step then needs {}.", self.text, outcome)
    }
}

/// What a program repeats.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(as = "String"))]
pub enum Iteration {
    /// A call of `backward()`.
    Step,
    Request,
    /// Of the holder's own, where nothing else can be counted.
    Item,
    /// With the path of the loop's file, and its first line.
    Loop(String, u32),
}

impl Iteration {
    /// `2.0 MiB per step`.
    pub fn pace(&self, bytes_each: f64) -> String {
        let each = units::bytes(bytes_each.round() as u64);
        match self {
            Self::Loop(..) => format!("{each} per iteration of the loop at {}", self.name()),
            _ => format!("{each} per {}", self.name()),
        }
    }

    fn name(&self) -> String {
        match self {
            Self::Step => "step".to_owned(),
            Self::Request => "request".to_owned(),
            Self::Item => "item".to_owned(),
            Self::Loop(file, line) => format!("{}:{line}", memwhy_record::file_name(file)),
        }
    }
}

impl Serialize for Iteration {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&self.name())
    }
}

/// What growing memory is kept for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "lowercase")]
pub enum Keeping {
    /// Nothing shows a purpose or an end: a leak.
    Unexplained,
    /// The program uses it whole once it is complete, or draws samples from it.
    Collected,
    Bounded,
    /// The user has said that it is meant to grow.
    Accepted,
}

impl Finding {
    pub fn new(cause: &'static Cause, severity: Severity, device: Device, bytes: u64) -> Self {
        Self {
            cause,
            severity,
            pid: 0,
            node: String::new(),
            device,
            bytes,
            error_bytes: None,
            holder: None,
            kept_at: None,
            kept_from: Vec::new(),
            passed_at: None,
            allocated_at: None,
            owner: None,
            library_at: None,
            library_from: Vec::new(),
            upstream: None,
            cure: None,
            summary: String::new(),
            why: String::new(),
            fix: String::new(),
            library: None,
            iteration: None,
            iterations: None,
            bytes_per_iteration: None,
            final_bytes: None,
            keeping: None,
            needs_bytes: None,
            largest_batch: None,
            remedies: None,
            next_step: None,
            caused_failure: false,
            bytes_per_second: None,
            seconds_to_limit: None,
            members: None,
            members_are: None,
            counted_at_seconds: None,
            evidence: Vec::new(),
            also_in: Vec::new(),
        }
    }

    pub fn is_leak(&self) -> bool {
        self.keeping == Some(Keeping::Unexplained)
    }

    /// `998 tensors, counted 12 s into the run`, if the holder stands for several objects.
    pub fn head_count(&self) -> Option<String> {
        let members = units::count(self.members.filter(|&members| members > 1)?);
        let when = self.counted_at_seconds.map(|time| format!(", counted {} into the run", units::duration(time)));
        Some(format!("{members} {}{}", self.members_are.as_deref().unwrap_or("objects"), when.unwrap_or_default()))
    }

    /// The lines that follow the fix, each with its label.
    pub fn further_advice(&self) -> impl Iterator<Item = Evidence> {
        let others = self.remedies.iter().flatten().filter(|remedy| !self.fix.contains(&remedy.text));
        let others = others.map(|remedy| Evidence { label: "or", text: remedy.in_full() });
        let lines = [("next", self.next_step.clone()), ("upstream", self.upstream.clone())];
        others.chain(lines.into_iter().filter_map(|(label, text)| Some(Evidence { label, text: text? })))
    }

    /// `gpytorch 1.15.2, at gpytorch/models/exact_gp.py:294, in __call__()`, and the library's calls that lead there.
    pub fn owner_in_full(&self) -> Option<String> {
        let at = self.library_at.iter().map(|place| format!(", at {}", place.in_package()));
        let from = self.library_from.iter().map(|place| format!(", from {}()", place.function));
        Some(format!("{}{}", self.owner.as_ref()?, at.chain(from).collect::<String>()))
    }

    /// Each place with its label, the one to edit first. A line that does both is given once.
    pub fn places(&self) -> impl Iterator<Item = (&'static str, &Place)> {
        let is_other = |place: &&Place| {
            self.kept_at.as_ref().is_none_or(|kept| (&kept.file, kept.line) != (&place.file, place.line))
        };
        self.kept_at
            .iter()
            .map(|place| ("kept", place))
            .chain(self.allocated_at.iter().filter(is_other).map(|place| ("allocated", place)))
    }

    /// Adds a line of proof.
    pub fn prove(&mut self, label: &'static str, text: impl Into<String>) {
        self.evidence.push(Evidence { label, text: text.into() });
    }
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Evidence {
    pub label: &'static str,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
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

    /// `gpytorch/models/exact_gp.py:294, in __call__()`, which is the same on any machine.
    pub fn in_package(&self) -> String {
        let file = self.file.rsplit_once("-packages/").map_or(memwhy_record::file_name(&self.file), |(_, it)| it);
        let within = if self.function.starts_with('<') { String::new() } else { format!(", in {}()", self.function) };
        format!("{file}:{}{within}", self.line)
    }
}
