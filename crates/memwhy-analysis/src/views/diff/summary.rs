//! The verdict on a pair of runs, and what qualifies it.

use memwhy_record::Device;
use memwhy_report::units::bytes;
use memwhy_report::{Finding, Severity};

use super::cures::{self, Cure};
use super::{Analysed, Diff, FindingChange, RowChange, Verdict, is_notable};

pub(super) fn conclude(diff: &mut Diff, before: &Analysed, after: &Analysed) {
    let is_problem = |finding: &Option<Finding>| finding.as_ref().is_some_and(|it| it.severity == Severity::Problem);
    let count = |was: bool, is: bool| {
        let matches = |change: &&FindingChange| (is_problem(&change.before), is_problem(&change.after)) == (was, is);
        diff.findings.iter().filter(matches).count()
    };
    let (new, remaining, gone) = (count(false, true), count(true, true), count(true, false));
    let problems = |count: usize| if count == 1 { "1 problem".to_owned() } else { format!("{count} problems") };
    let verb = |count: usize| if count == 1 { "is" } else { "are" };
    let (verdict, story) = match (new, remaining, gone) {
        (1.., ..) => (Verdict::NewProblem, format!("{} {} new.", problems(new), verb(new))),
        (0, 1.., 0) => {
            let both = diff.findings.iter().filter(|it| is_problem(&it.after)).filter_map(|it| it.before.as_ref());
            let smaller = both.map(|problem| cures::of(problem, after.report)).find_map(|cure| match cure {
                Cure::SmallerLeak(pace, was) => Some(format!(" A smaller leak remains: {pace}, down from {was}.")),
                _ => None,
            });
            let verdict = if smaller.is_some() { Verdict::PartlyFixed } else { Verdict::NotFixed };
            (
                verdict,
                format!("{} {} in both runs.{}", problems(remaining), verb(remaining), smaller.unwrap_or_default()),
            )
        }
        (0, 1.., _) => (
            Verdict::PartlyFixed,
            format!("{} {} gone and {remaining} {} left.", problems(gone), verb(gone), verb(remaining)),
        ),
        (0, 0, 0) => (Verdict::NoProblem, String::new()),
        _ => judge_cure(diff, before, after, &problems(gone), verb(gone)),
    };
    diff.verdict = verdict;
    diff.summary = format!("{story} {}", main_change(diff)).trim().to_owned();
    diff.caveats = caveats(diff, before, after);
}

/// For a pair in which the later run has none of the earlier one's problems.
fn judge_cure(diff: &Diff, before: &Analysed, after: &Analysed, problems: &str, verb: &str) -> (Verdict, String) {
    let gone = || before.report.findings.iter().filter(|finding| finding.severity == Severity::Problem);
    let name = |problem: &Finding| {
        problem.holder.as_deref().or(problem.library.as_deref()).map_or("It".to_owned(), |it| format!("`{it}`"))
    };
    let left = gone().find_map(|problem| match cures::of(problem, after.report) {
        Cure::Whole => None,
        Cure::Unchanged(pace) => Some((
            Verdict::NotFixed,
            format!("{} still grows by {pace}; the later run only got less far.", name(problem)),
        )),
        Cure::SmallerLeak(pace, was) => Some((
            Verdict::PartlyFixed,
            format!("A smaller leak remains: {} grows by {pace}, down from {was}.", name(problem)),
        )),
        Cure::Unknown => Some((
            Verdict::Unconfirmed,
            format!("{} still grows, only not yet by enough to be a problem.", name(problem)),
        )),
    });
    // With less work than this, the same leak might not have been large enough for a walk to see it.
    let least_seen = after.members.first().map_or(0, |member| member.observed.thresholds().growth / 4) as f64;
    let work = cures::relative_work(before, after);
    let is_too_short =
        !diff.after.is_snapshot && gone().any(|it| it.keeping.is_some() && work * (it.bytes as f64) < least_seen);
    let too_short =
        || format!("the later run did {:.0}% of the work, which may be too little for growth to show", 100.0 * work);
    match (left, doubt(diff, after).or_else(|| is_too_short.then(too_short))) {
        (Some(left), _) => left,
        (None, Some(doubt)) => (Verdict::Unconfirmed, format!("{problems} no longer shows, but {doubt}.")),
        (None, None) => (Verdict::Fixed, format!("{problems} {verb} gone, and none is left.")),
    }
}

/// Why the absence of a problem from the later run proves nothing.
fn doubt(diff: &Diff, after: &Analysed) -> Option<String> {
    let (earlier, later) = (&diff.before.outcome, &diff.after.outcome);
    let crashed = later.finished && !later.succeeded() && !diff.after.is_snapshot;
    let ended_alike = (earlier.exit_code, earlier.signal) == (later.exit_code, later.signal);
    Some(if later.out_of_memory.is_some() {
        "the later run ran out of memory".to_owned()
    } else if crashed && !ended_alike {
        "the later run failed".to_owned()
    } else if !after.report.processes.iter().any(|process| process.examined) {
        "memwhy could not see inside the later run".to_owned()
    } else if after.report.inconclusive {
        "something in the later run went unseen or unexplained; `memwhy report` says what".to_owned()
    } else {
        return None;
    })
}

fn main_change(diff: &Diff) -> String {
    let mut candidates: Vec<(u64, u64, String, Vec<&RowChange>)> = Vec::new();
    for total in &diff.totals {
        let place = if total.device == Device::HOST { "in RAM".to_owned() } else { format!("on {}", total.device) };
        let rows = |rows| rows_on(rows, total.device);
        let last = total.before_bytes.abs_diff(total.after_bytes);
        candidates.push((total.before_bytes, total.after_bytes, format!("Memory {place}"), rows(&diff.ledger)));
        let peaks = total.before_peak_bytes.zip(total.after_peak_bytes);
        if let Some((old, new)) = peaks.filter(|(old, new)| old.abs_diff(*new) / 2 > last) {
            candidates.push((old, new, format!("The peak {place}"), rows(&diff.peak_ledger)));
        }
    }
    let in_one = candidates.iter().map(|candidate| candidate.0.abs_diff(candidate.1)).max().unwrap_or(0);
    let trees = diff.before.tree_bytes.zip(diff.after.tree_bytes);
    if let Some((old, new)) = trees.filter(|(old, new)| old.abs_diff(*new) / 2 > in_one) {
        candidates.push((old, new, "The memory of all processes together".to_owned(), Vec::new()));
    }
    let notable = candidates.into_iter().filter(|candidate| is_notable(candidate.0, candidate.1));
    let Some((old, new, what, rows)) = notable.max_by_key(|candidate| candidate.0.abs_diff(candidate.1)) else {
        let same =
            if diff.totals.is_empty() { "There are no ledgers to compare." } else { "Memory is about the same." };
        return same.to_owned();
    };
    let mostly = mostly(&rows, (new as i64).wrapping_sub(old as i64))
        .map_or(String::new(), |part| format!(", mostly in {part}"));
    let verb = if new > old { "rose" } else { "fell" };
    format!("{what} {verb} by {}, from {} to {}{mostly}.", bytes(old.abs_diff(new)), bytes(old), bytes(new))
}

/// The row, or else the kind of row, that makes over half of a change.
fn mostly(rows: &[&RowChange], change: i64) -> Option<String> {
    let is_most = |part: i64| part.signum() == change.signum() && part.unsigned_abs() > change.unsigned_abs() / 2;
    let of_kind =
        |kind| rows.iter().filter(|row| row.kind == kind).fold(0i64, |sum, row| sum.saturating_add(row.change()));
    let row = rows.iter().find(|row| is_most(of_kind(row.kind)))?;
    Some(match row.label.as_deref().filter(|&label| label != "other" && is_most(row.change())) {
        Some(label) => format!("{} ({label})", row.kind),
        None => row.kind.to_string(),
    })
}

fn rows_on(rows: &[RowChange], device: Device) -> Vec<&RowChange> {
    rows.iter().filter(|row| row.device == device).collect()
}

fn caveats(diff: &Diff, before: &Analysed, after: &Analysed) -> Vec<String> {
    let mut caveats = Vec::new();
    let mut say = |test: &dyn Fn(&Analysed) -> bool, text: &str| {
        let subject = match (test(before), test(after)) {
            (true, true) => "Each recording",
            (true, false) => "The earlier recording",
            (false, true) => "The later recording",
            (false, false) => return,
        };
        caveats.push(format!("{subject} {text}."));
    };
    let was_run = |run: &Analysed| !run.recording.is_snapshot;
    say(&|run| was_run(run) && !run.report.outcome.finished, "is unfinished, so it counts as far as it goes");
    say(&|run| run.recording.unread_bytes > 0, "is cut or damaged, so it counts as far as it could be read");
    say(
        &|run| was_run(run) && !run.report.processes.iter().any(|process| process.examined),
        "was seen only from outside, so it has no holders and only a coarse ledger",
    );
    let has_lists = |run: &Analysed| run.recording.processes.iter().any(|each| !each.software.libraries.is_empty());
    say(
        &|run| was_run(run) && run.recording.machine.is_none(),
        "is from a memwhy that noted no machine, packages or libraries; record again to compare those",
    );
    say(
        &|run| run.recording.machine.is_some() && !has_lists(run),
        "lists no packages or libraries, so those are not compared",
    );
    if diff.before.is_snapshot != diff.after.is_snapshot {
        caveats.push(
            "A snapshot has only what PyTorch reserved on the GPU, and a recording has all that nvidia-smi counts."
                .to_owned(),
        );
    }
    caveats
}
