//! The terminal report: the peaks, the findings, and then where the memory is.

use std::path::PathBuf;

use memwhy_report::units::{self, bytes};
use memwhy_report::{Finding, Headline, HostLimit, Outcome, ProcessReport, Report, Settling, Severity};

use super::page::{BLUE, GREEN, Page, RED, YELLOW, paint, plain};
use super::{excerpt, ledger, usage};

const MOST_FINDINGS: usize = 8;
const MOST_SETTLED: usize = 3;
const MOST_LEDGERS: usize = 2;
const MOST_OTHER_PROCESSES: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// What does not bear on the problems is cut to a line, and the ledgers are left out.
    Folded,
    All,
}

pub fn verdict(report: &Report, width: usize, detail: Detail) -> String {
    let most = |folded: usize| if detail == Detail::All { usize::MAX } else { folded };
    let mut page = Page::new(width);
    usage::write_peaks(&mut page, report);
    write_opening(&mut page, report);
    let listed = report.findings.iter().take(most(MOST_FINDINGS));
    let (whole, folded): (Vec<_>, Vec<_>) = listed.partition(|it| detail == Detail::All || report.bears_on_outcome(it));
    whole.iter().for_each(|finding| write_finding(&mut page, finding, &report.outcome));
    if whole.len() < report.findings.len() {
        page.gap();
        folded.iter().for_each(|finding| write_heading(&mut page, finding));
        let hint = match report.findings.len() - whole.len() - folded.len() {
            0 => "Add --all to read the notes in full.".to_owned(),
            more => format!("Add --all to read every finding in full, with {more} more."),
        };
        page.with_aside("", 0, "", &hint);
    }
    for (index, settled) in report.settled.iter().take(most(MOST_SETTLED)).enumerate() {
        if index == 0 && !report.findings.is_empty() {
            page.gap();
        }
        let story = match settled.trend {
            Settling::LevelledOff => "and levelled off",
            Settling::Released => "and was released",
            Settling::ClearedPeriodically => "and is cleared periodically",
        };
        page.field("normal", &format!("{} grew to {} {story}", settled.holder, bytes(settled.bytes)));
    }
    usage::write_largest(&mut page, report, detail);
    if detail == Detail::All {
        write_ledgers(&mut page, report, MOST_LEDGERS);
    }
    write_caveats(&mut page, report);
    page.finish().trim_start_matches('\n').to_owned()
}

/// A line for each recording of a folder. `left_out` is how many more it has.
pub fn jobs(reports: &[(PathBuf, Report)], left_out: usize) -> String {
    let mut page = Page::new(usize::MAX);
    for (path, report) in reports {
        let (style, word) = match report.headline() {
            Headline::Problem => (RED, "problem"),
            Headline::SawNothing | Headline::Inconclusive => (YELLOW, "no verdict"),
            Headline::SmallLeak => (YELLOW, "growing"),
            Headline::Healthy => (GREEN, "no problem"),
        };
        let state = if report.outcome.finished { "" } else { ", unfinished" };
        let (name, took) = (plain(&path.to_string_lossy()), units::duration(report.outcome.seconds));
        page.line(format!("{}  {name}  ({took}{state})", paint(style, &format!("{word:10}"))));
    }
    if left_out > 0 {
        page.line(format!("{left_out} more are older or could not be read; name one to see it."));
    }
    page.gap();
    page.finish()
}

/// What follows the holders in `why`.
pub fn ledgers(report: &Report, width: usize) -> String {
    let mut page = Page::new(width);
    write_ledgers(&mut page, report, MOST_LEDGERS);
    page.finish()
}

/// What `ps` prints.
pub fn processes(report: &Report, width: usize) -> String {
    let mut page = Page::new(width);
    write_ledgers(&mut page, report, 2 * MOST_LEDGERS);
    write_caveats(&mut page, report);
    page.finish().trim_start_matches('\n').to_owned()
}

pub(super) fn write_opening(page: &mut Page, report: &Report) {
    let outcome = &report.outcome;
    // A snapshot has no clock.
    let after =
        |seconds: f64| if seconds > 0.0 { format!(" after {}", units::duration(seconds)) } else { String::new() };
    let (after, after_failure) = (after(outcome.seconds), after(outcome.failed_at_seconds.unwrap_or(outcome.seconds)));
    if let Some(device) = outcome.out_of_memory {
        let after = after_failure;
        let limit = outcome
            .limit
            .as_ref()
            .map_or(String::new(), |limit| format!(", at {} limit of {}", limit.whose(), bytes(limit.bytes)));
        let story = if outcome.kill_is_inferred {
            format!("the job was probably killed for memory{after}{limit}")
        } else if outcome.limit.as_ref().is_some_and(HostLimit::is_rays) && outcome.killed_for_memory {
            format!("Ray killed a worker{after}{limit}")
        } else if outcome.killed_for_memory {
            format!("the kernel's out-of-memory killer ended a process{after}{limit}")
        } else {
            format!("{} had no room for an allocation{after}", super::place_of(device))
        };
        page.wrapped(&format!("{}: ", paint(RED, "out of memory")), 2, &story);
    } else if let Some(signal) = outcome.signal {
        page.line(format!("The program was ended by {}{after}.", super::signal_name(signal)));
    }
    let unsure = |page: &mut Page, reason| page.wrapped(&format!("{}: ", paint(YELLOW, "no verdict")), 2, reason);
    match report.headline() {
        Headline::Problem => {}
        Headline::SawNothing => unsure(page, "memwhy could not see inside the program, so it knows only the totals."),
        Headline::Inconclusive => {
            unsure(page, "memwhy found no cause that it is sure of, and cannot rule one out.");
        }
        Headline::SmallLeak => {
            page.wrapped(
                &format!("{}, ", paint(YELLOW, "Something kept growing")),
                2,
                "though not yet by enough to be a problem.",
            );
        }
        Headline::Healthy if outcome.left_running => {
            page.line(format!(
                "{} in the {} for which memwhy watched.",
                paint(GREEN, "No memory problem found"),
                units::duration(outcome.seconds)
            ));
        }
        Headline::Healthy => {
            page.line(format!("{}{after}.", paint(GREEN, "No memory problem found")));
            if let Some(code) = outcome.exit_code.filter(|&code| code != 0) {
                page.wrapped(
                    "",
                    2,
                    &format!("The program failed with exit code {code}, so only the run up to then was seen."),
                );
            }
        }
    }
}

fn write_heading(page: &mut Page, finding: &Finding) {
    let (style, severity) = if finding.severity == Severity::Problem { (RED, "problem") } else { (BLUE, "note") };
    page.wrapped(&format!("{}: ", paint(style, &format!("{severity}[{}]", finding.cause.name))), 2, &finding.summary);
}

pub fn write_finding(page: &mut Page, finding: &Finding, outcome: &Outcome) {
    page.gap();
    write_heading(page, finding);
    if let Some(holder) = &finding.holder {
        let count = finding.head_count().map_or(String::new(), |count| format!("  ({count})"));
        page.field("held by", &format!("{holder}{count}"));
    }
    finding.evidence.iter().for_each(|evidence| page.field(evidence.label, &evidence.text));
    finding.owner_in_full().inspect(|owner| page.field("owner", owner));
    finding.library_at.iter().for_each(|place| excerpt::quote(page, place));
    for (label, place) in finding.places() {
        excerpt::write(page, label, place);
        if Some(place) == finding.kept_at.as_ref() && !finding.kept_from.is_empty() {
            page.field("called", &format!("from {}", excerpt::calls(&finding.kept_from)));
        }
    }
    if let Some(seconds) = finding.seconds_to_limit {
        let on_host = outcome.limit.as_ref().filter(|_| finding.device == memwhy_record::Device::HOST);
        let what = on_host.map_or("the card".to_owned(), |limit| format!("{} {}", limit.whose(), bytes(limit.bytes)));
        page.field("time left", &format!("about {} at this rate, until {what} is full", units::duration(seconds)));
    }
    page.field("why", &finding.why);
    page.field("fix", &finding.fix);
    finding.further_advice().for_each(|advice| page.field(advice.label, &advice.text));
}

fn write_ledgers(page: &mut Page, report: &Report, most_ledgers: usize) {
    let size =
        |process: &ProcessReport| ledger::last_ledgers(process).map(|ledger| ledger.total_bytes).max().unwrap_or(0);
    let is_blamed = |process: &ProcessReport| {
        report.findings.iter().any(|finding| (finding.pid, &finding.node) == (process.pid, &process.node))
    };
    let mut processes: Vec<&ProcessReport> = report.processes.iter().filter(|process| size(process) > 0).collect();
    processes.sort_by_key(|&process| (!is_blamed(process), std::cmp::Reverse(size(process))));
    let in_full = processes
        .iter()
        .filter(|process| is_blamed(process))
        .count()
        .max(most_ledgers - 1)
        .min(most_ledgers)
        .min(processes.len());
    processes[..in_full].iter().for_each(|process| ledger::write(page, process, processes.len() > 1));

    let others = &processes[in_full..];
    if !others.is_empty() || !report.trees.is_empty() {
        page.gap();
    }
    for process in others.iter().take(MOST_OTHER_PROCESSES) {
        page.line(format!("{:>10}  {}", bytes(size(process)), plain(&ledger::process_name(process))));
    }
    if others.len() > MOST_OTHER_PROCESSES {
        page.line(format!("{:>10}  {} smaller processes", "...", others.len() - MOST_OTHER_PROCESSES));
    }
    for tree in &report.trees {
        let node = if report.trees.len() > 1 { format!(" on {}", plain(&tree.node)) } else { String::new() };
        let what =
            format!("all {} processes{node} together at their peak, shared pages counted once (PSS)", tree.processes);
        page.wrapped(&format!("{:>10}  ", bytes(tree.proportional_bytes)), 12, &what);
    }
}

fn write_caveats(page: &mut Page, report: &Report) {
    if !report.caveats.is_empty() {
        page.gap();
    }
    report.caveats.iter().for_each(|caveat| page.wrapped(&format!("{}: ", paint(YELLOW, "caveat")), 2, caveat));
}
