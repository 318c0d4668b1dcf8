//! What `memwhy fix` says, and its JSON.

use std::path::PathBuf;
use std::time::Duration;

use memwhy_analysis::proof::{Objection, Proof};
use memwhy_analysis::trials::{Ending, Trial};
use memwhy_report::units::{self, bytes};
use memwhy_report::{Finding, Headline, Report, Severity};
use serde::Serialize;

use super::page::{GREEN, Page, RED, paint};

#[derive(Serialize)]
pub struct Answer<'a> {
    /// Empty if there is none.
    patch: String,
    /// Where to apply it, if not in the working folder.
    folder: Option<PathBuf>,
    pub verified: bool,
    pub applied: bool,
    #[serde(flatten)]
    measured: Measured,
    findings: Vec<Treated<'a>>,
    #[serde(skip)]
    headline: Headline,
}

#[derive(Serialize)]
struct Treated<'a> {
    #[serde(flatten)]
    finding: &'a Finding,
    change: Option<&'a str>,
    refusal: Option<&'a str>,
}

/// All is `None` without a second run.
#[derive(Default, Serialize)]
pub struct Measured {
    before_bytes: Option<u64>,
    after_bytes: Option<u64>,
    same_output: Option<bool>,
    /// Why the patch is not proved.
    objection: Option<String>,
    /// Of the second run.
    problems_left: Option<Vec<String>>,
    #[serde(skip)]
    peaks: Vec<String>,
}

impl Measured {
    pub fn new(proof: &Proof, [first, second]: [&Trial; 2], same_output: Option<bool>, report: &Report) -> Self {
        let objection = proof.objection.map(|objection| match (objection, second.ending) {
            (Objection::EndedOtherwise, Ending::OutOfMemory) => "With the patch, the program ran out of memory.",
            (Objection::EndedOtherwise, Ending::TimeLimit) => {
                "With the patch, the program did not end in time; raise --time-limit."
            }
            (Objection::EndedOtherwise, _) => "With the patch, the program failed.",
            (Objection::NotSeen, _) => "memwhy did not see the patched code at work.",
            (Objection::NoBetter, _) => "The patch did not save half of it.",
        });
        let peaks = first.usage.iter().filter_map(|old| {
            let new = second.usage.iter().find(|new| new.device == old.device).filter(|_| same_output.is_some())?;
            Some(format!(
                "{} {} before, and {} after",
                bytes(old.peak_bytes),
                units::in_place(old.device),
                bytes(new.peak_bytes),
            ))
        });
        let problems = report.findings.iter().filter(|it| it.severity == Severity::Problem);
        Self {
            before_bytes: Some(proof.before_bytes),
            after_bytes: Some(proof.after_bytes).filter(|_| proof.objection.is_none_or(|it| it == Objection::NoBetter)),
            same_output,
            objection: objection.map(str::to_owned),
            problems_left: Some(problems.map(|it| format!("{}: {}", it.cause.name, it.summary)).collect()),
            peaks: peaks.collect(),
        }
    }
}

impl<'a> Answer<'a> {
    pub fn new(
        report: &Report,
        outcomes: &'a [(&'a Finding, Result<String, String>)],
        patch: String,
        folder: Option<PathBuf>,
    ) -> Self {
        let treated = |(finding, outcome): &'a (&Finding, Result<String, String>)| Treated {
            finding,
            change: outcome.as_deref().ok(),
            refusal: outcome.as_ref().err().map(String::as_str),
        };
        let (findings, headline) = (outcomes.iter().map(treated).collect(), report.headline());
        Self { patch, folder, verified: false, applied: false, measured: Measured::default(), findings, headline }
    }

    pub fn measure(&mut self, measured: Measured) {
        (self.verified, self.measured) = (measured.objection.is_none(), measured);
    }

    pub fn is_cured(&self) -> bool {
        match &self.measured.problems_left {
            Some(left) if self.verified => left.is_empty(),
            _ => self.headline != Headline::Problem,
        }
    }
}

pub fn announcement(time_limit: Option<Duration>, width: usize) -> String {
    let mut page = Page::new(width);
    let limit = time_limit
        .map_or(String::new(), |limit| format!(" Each run is stopped after {}.", units::duration(limit.as_secs_f64())));
    page.wrapped("", 0, &format!("The command will run twice: as it is, and with any patch. Whatever it writes or sends, it will do twice.{limit}"));
    page.finish()
}

pub fn account(answer: &Answer, was_to_apply: bool, width: usize) -> String {
    let (mut page, measured) = (Page::new(width), &answer.measured);
    for Treated { finding, change, refusal } in &answer.findings {
        page.gap();
        page.wrapped(&format!("{}: ", finding.cause.name), 2, &finding.summary);
        finding.holder.iter().for_each(|holder| page.field("held by", holder));
        change.iter().for_each(|change| page.field("patch", change));
        refusal.iter().for_each(|refusal| page.field("no patch", refusal));
    }
    page.gap();
    match (&measured.objection, answer.headline) {
        (Some(objection), _) => {
            page.wrapped(&format!("{}: ", paint(RED, "not proved")), 2, &format!("{objection} No file was changed."))
        }
        _ if answer.verified => page.line(format!("{} by the second run.", paint(GREEN, "Proved"))),
        (_, Headline::Healthy) if answer.findings.is_empty() => {
            page.line("No memory problem found, so there is nothing to fix.")
        }
        _ if answer.findings.is_empty() => {
            page.wrapped("", 0, "memwhy found no problem to fix, but cannot rule one out. `memwhy run` says why.")
        }
        _ => page.line("There is no safe patch. No file was changed."),
    }
    if let Some((before, after)) = measured.before_bytes.zip(measured.after_bytes) {
        let after = if after == 0 { "too little to see".to_owned() } else { bytes(after) };
        page.field("kept", &format!("{} before, and {after} after", bytes(before)));
        measured.peaks.iter().for_each(|peak| page.field("peak", peak));
    }
    measured.problems_left.iter().flatten().for_each(|problem| page.field("still", problem));
    if measured.after_bytes.is_some() && !answer.verified {
        let patched = answer.findings.iter().filter(|it| it.change.is_some());
        patched.for_each(|it| page.field("by hand", &it.finding.fix));
    }
    if answer.verified {
        match measured.same_output {
            Some(true) => page.field("output", "the same in both runs"),
            Some(false) => page
                .field("output", "differs between the runs, as it would if the program prints times or is not seeded"),
            None => {}
        }
        let folder = answer.folder.as_ref().map_or(String::new(), |folder| format!(" in {}", folder.display()));
        match (answer.applied, was_to_apply) {
            (true, _) => page.field("applied", "to your files"),
            (false, false) => page
                .field("to apply", &format!("run this again with --apply, or give the patch to `git apply`{folder}")),
            (false, true) => {}
        }
    }
    page.finish() + "\n"
}
