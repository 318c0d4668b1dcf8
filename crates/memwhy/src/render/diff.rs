//! What `diff` prints: the peaks, the verdict, the findings, the memory, then the suspects in the environment.

use anstyle::Style;
use memwhy_analysis::diff::{
    BriefDiff, Diff, Difference, Fate, FindingChange, PeakChange, RowChange, Side, TotalChange, Verdict, is_notable,
};
use memwhy_analysis::environment::Subject;
use memwhy_report::units::{self, MIB, bytes, signed_bytes};
use memwhy_report::{Finding, Severity};

use super::page::{BLUE, BOLD, DIM, GREEN, Page, RED, YELLOW, paint};

const MOST_LINES: usize = 10;
/// Where the text begins, after a column of figures.
const INDENT: usize = 12;

pub fn diff(diff: &Diff, all: bool, width: usize) -> String {
    let mut page = Page::new(width);
    let most = if all { usize::MAX } else { MOST_LINES };
    let (style, verdict) = match diff.verdict {
        Verdict::NewProblem => (RED, "worse"),
        Verdict::NotFixed => (RED, "not fixed"),
        Verdict::PartlyFixed => (YELLOW, "partly fixed"),
        Verdict::Unconfirmed => (YELLOW, "unconfirmed"),
        Verdict::Fixed => (GREEN, "fixed"),
        Verdict::NoProblem => (BOLD, "no problem found in either"),
    };
    write_peaks(&mut page, &diff.peaks);
    page.wrapped(&format!("{}: ", paint(style, verdict)), 2, &diff.summary);
    if !diff.before.is_snapshot || !diff.after.is_snapshot {
        page.field("before", &ending(&diff.before));
        page.field("after", &ending(&diff.after));
    }
    let is_news = |change: &&FindingChange| all || change.severity == Severity::Problem || change.fate != Fate::Remains;
    diff.findings.iter().filter(is_news).take(most).for_each(|change| write_finding(&mut page, change));
    diff.totals.iter().for_each(|total| write_device(&mut page, diff, total, most));
    write_holders(&mut page, diff, most);
    write_processes(&mut page, diff, most);
    write_environment(&mut page, &diff.environment, most);
    if !diff.caveats.is_empty() {
        page.gap();
    }
    diff.caveats.iter().for_each(|caveat| page.wrapped(&format!("{}: ", paint(YELLOW, "caveat")), 2, caveat));
    page.finish()
}

pub fn brief_diff(diff: &BriefDiff, width: usize) -> String {
    let mut page = Page::new(width);
    write_peaks(&mut page, &diff.peaks);
    diff.out_of_memory
        .iter()
        .for_each(|device| page.line(paint(RED, &format!("The later run ran out of memory ({device})."))));
    for (style, fate, problems) in [(RED, "new", &diff.new_problems), (GREEN, "gone", &diff.gone_problems)] {
        for problem in problems {
            page.gap();
            page.wrapped(
                &format!("{}: ", paint(style, &format!("{fate} problem[{}]", problem.cause))),
                2,
                &problem.summary,
            );
            problem.holder.iter().for_each(|holder| page.field("held by", holder));
            problem.kept_at.iter().for_each(|place| page.field("kept", &format!("at {place}")));
        }
    }
    diff.caveats.iter().for_each(|caveat| page.wrapped(&format!("{}: ", paint(YELLOW, "caveat")), 2, caveat));
    page.finish()
}

/// Of many GPUs, those that changed.
fn write_peaks(page: &mut Page, peaks: &[PeakChange]) {
    let shown = peaks.iter().enumerate().filter(|(index, peak)| *index < 2 || peak.is_notable());
    shown.for_each(|(_, peak)| page.wrapped("", 2, &peak.in_words()));
}

fn ending(side: &Side) -> String {
    let outcome = &side.outcome;
    let how = match (&outcome.out_of_memory, outcome.exit_code, outcome.signal) {
        _ if side.is_snapshot => return "a snapshot".to_owned(),
        (Some(device), ..) => format!("ran out of memory ({device})"),
        (_, Some(0), _) => "finished".to_owned(),
        (_, Some(code), _) => format!("exited with {code}"),
        (.., Some(signal)) => format!("was ended by {}", super::signal_name(signal)),
        _ => "was last seen".to_owned(),
    };
    format!("{how} after {}", units::duration(outcome.seconds))
}

fn write_finding(page: &mut Page, change: &FindingChange) {
    let Some(finding) = change.finding() else { return };
    let is_problem = finding.severity == Severity::Problem;
    let (style, fate) = match change.fate {
        Fate::Gone => (GREEN, "gone"),
        Fate::New => (if is_problem { RED } else { BLUE }, "new"),
        Fate::Remains => (YELLOW, "remaining"),
    };
    let title = format!("{fate} {}[{}]", if is_problem { "problem" } else { "note" }, finding.cause.name);
    page.gap();
    page.wrapped(&format!("{}: ", paint(style, &title)), 2, &finding.summary);
    finding.holder.iter().for_each(|holder| page.field("held by", holder));
    finding.places().for_each(|(label, place)| page.field(label, &format!("at {}", place.short())));
    let earlier: Option<&Finding> = change.before.as_ref().filter(|_| change.fate == Fate::Remains);
    earlier.iter().for_each(|earlier| page.field("before", &earlier.summary));
}

/// A change as a figure with its sign, and what changed after it.
fn write_change(page: &mut Page, before: i64, after: i64, what: &str, detail: &str) {
    let change = after.saturating_sub(before);
    let style = if change == 0 {
        Style::new()
    } else if change > 0 {
        RED
    } else {
        GREEN
    };
    let figure = format!("{}{}", if change > 0 { "+" } else { "" }, signed_bytes(change));
    let lead = format!("{}  ", paint(style, &format!("{figure:>10}")));
    let detail = if detail.is_empty() { String::new() } else { format!(", {detail}") };
    let sizes = format!("({} -> {}{detail})", signed_bytes(before), signed_bytes(after));
    page.with_aside(&lead, INDENT, what, &sizes);
}

fn write_device(page: &mut Page, diff: &Diff, total: &TotalChange, most: usize) {
    let mut heading = format!("{} -> {} {}", bytes(total.before_bytes), bytes(total.after_bytes), total.measure);
    if let Some(process) = diff.processes.first().filter(|_| diff.processes.len() > 1) {
        heading += &format!(", in {}", process.name);
    }
    page.gap();
    page.wrapped(&format!("{}  ", paint(BOLD, &total.device.to_string())), 2, &heading);
    let rates = total.before_bytes_per_second.zip(total.after_bytes_per_second);
    if let Some((before, after)) = rates.filter(|&rates| rates != (0.0, 0.0)) {
        let [before, after] =
            [before, after].map(|rate| if rate > 0.0 { units::rate(rate) } else { "none".to_owned() });
        page.wrapped(&format!("{:>10}  ", "growth"), INDENT, &format!("{before} -> {after}"));
    }
    write_rows(page, &diff.ledger, total, most);
    let Some((before, after)) = total.before_peak_bytes.zip(total.after_peak_bytes) else { return };
    // A peak that moved with the rest is no news.
    let apart = before.saturating_add(total.after_bytes).abs_diff(after.saturating_add(total.before_bytes));
    if is_notable(before, after) && apart > (16 * MIB).max(before.abs_diff(after) / 4) {
        page.gap();
        let heading = format!("{} -> {} at the peak", bytes(before), bytes(after));
        page.wrapped(&format!("{}  ", paint(BOLD, &total.device.to_string())), 2, &heading);
        write_rows(page, &diff.peak_ledger, total, most);
    }
}

fn write_rows(page: &mut Page, rows: &[RowChange], total: &TotalChange, most: usize) {
    let rows: Vec<&RowChange> = rows.iter().filter(|row| row.device == total.device && row.change() != 0).collect();
    let largest = rows.first().map_or(0, |row| row.change().unsigned_abs());
    let noise = if is_notable(total.before_bytes, total.after_bytes) { MIB } else { 8 * MIB };
    let least = if most == usize::MAX { 0 } else { noise.max(largest / 50) };
    let (shown, rest) = rows.split_at(rows.partition_point(|row| row.change().unsigned_abs() >= least).min(most));
    for row in shown {
        let label = row.label.as_deref().filter(|&label| label != "other").unwrap_or_default();
        let was = row.before_label.as_ref().map_or(String::new(), |label| format!("was {label}"));
        write_change(page, row.before_bytes, row.after_bytes, format!("{:15} {label}", row.kind).trim_end(), &was);
    }
    let sum = |side: fn(&RowChange) -> i64| rest.iter().fold(0i64, |sum, row| sum.saturating_add(side(row)));
    let (before, after) = (sum(|row| row.before_bytes), sum(|row| row.after_bytes));
    if before.abs_diff(after) >= noise {
        write_change(page, before, after, &format!("{} smaller changes", rest.len()), "");
    }
}

fn write_heading(page: &mut Page, title: &str, remark: &str) {
    page.gap();
    page.wrapped(&format!("{}  ", paint(BOLD, title)), 2, remark);
}

fn write_rest(page: &mut Page, count: usize, shown: usize) {
    if count > shown {
        page.line(paint(DIM, &format!("{:>10}  {} more with --all", "...", count - shown)));
    }
}

fn write_holders(page: &mut Page, diff: &Diff, most: usize) {
    if diff.holders.is_empty() {
        return;
    }
    write_heading(page, "holders", "");
    for holder in diff.holders.iter().take(most) {
        let device = (diff.totals.len() > 1).then(|| holder.device.to_string());
        let counts = (holder.before_members != holder.after_members
            && holder.before_members.max(holder.after_members) > 1)
            .then(|| {
                format!("{} -> {} objects", units::count(holder.before_members), units::count(holder.after_members))
            });
        let place = holder.allocated_at.as_ref().map(|place| place.short()).filter(|it| !holder.holder.ends_with(it));
        let detail = [device, counts, place].into_iter().flatten().collect::<Vec<_>>().join(", ");
        write_change(page, holder.before_bytes as i64, holder.after_bytes as i64, &holder.holder, &detail);
    }
    write_rest(page, diff.holders.len(), most);
}

fn write_processes(page: &mut Page, diff: &Diff, most: usize) {
    if diff.processes.len() < 2 {
        return;
    }
    write_heading(page, "processes", "");
    for process in diff.processes.iter().take(most) {
        let [before, after] = [process.before_bytes, process.after_bytes].map(|bytes| bytes.unwrap_or(0) as i64);
        let detail = match (process.before_pid, process.after_pid) {
            (None, _) => "only after",
            (_, None) => "only before",
            _ => "",
        };
        write_change(page, before, after, &process.name, detail);
    }
    write_rest(page, diff.processes.len(), most);
    if let Some((before, after)) = diff.before.tree_bytes.zip(diff.after.tree_bytes) {
        write_change(page, before as i64, after as i64, "all together", "at their peak, shared pages counted once");
    }
}

fn write_environment(page: &mut Page, differences: &[Difference], most: usize) {
    write_heading(
        page,
        "environment",
        if differences.is_empty() { "no difference found" } else { "likeliest culprit first" },
    );
    for (index, difference) in differences.iter().enumerate().take(most) {
        let absent = match difference.subject {
            Subject::Variable => "unset",
            Subject::Library => "not loaded",
            _ => "not installed",
        };
        let [before, after] = [&difference.before, &difference.after]
            .map(|value| value.as_deref().map_or(absent, |value| if value.is_empty() { "empty" } else { value }));
        // `libz.so.1 (build 4c1e03a9)` need not repeat a file name that stayed.
        let [before, after] = match [before, after].map(|value| value.strip_suffix(')')?.rsplit_once(" (")) {
            [Some(old), Some(new)] if difference.subject == Subject::Library && old.0 == new.0 => [old.1, new.1],
            _ => [before, after],
        };
        let lead = format!("{:>4}. {}  ", index + 1, paint(BLUE, &difference.name));
        page.wrapped(&lead, 8, &format!("{before} -> {after}"));
        difference.reason.iter().for_each(|reason| page.with_aside("        ", 8, "", reason));
    }
    write_rest(page, differences.len(), most);
}
