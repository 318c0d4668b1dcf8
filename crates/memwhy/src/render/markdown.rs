//! What `diff --markdown` prints, for a pull request or a job's summary.

use memwhy_analysis::diff::{BriefDiff, Increase, PeakChange};
use memwhy_report::units::{bytes, signed_bytes};

use super::plain;

/// A name or a path of the user's must not become a link, a tag, a mention or another cell.
fn text(text: &str) -> String {
    let escape = |letter: char| match letter {
        '@' => "@&#8203;".to_owned(),
        ',' | '.' | '/' | '%' | '=' => letter.to_string(),
        _ if letter.is_ascii_punctuation() => format!("\\{letter}"),
        _ => letter.to_string(),
    };
    plain(text).chars().map(escape).collect()
}

pub fn markdown(diff: &BriefDiff, increase: Option<Increase>) -> String {
    let verdict = match increase.map(|increase| diff.failures(increase).is_empty()) {
        Some(false) => ": over the allowed increase",
        Some(true) if diff.caveats.is_empty() => ": within the allowed increase",
        _ => "",
    };
    let mut lines = vec![format!("### Memory{verdict}"), String::new()];
    lines.extend(
        ["| Device | Peak before | Peak after | Change in allocated | Line |", "| --- | ---: | ---: | ---: | --- |"]
            .map(str::to_owned),
    );
    lines.extend(diff.peaks.iter().map(|peak| row(peak, increase.is_some_and(|increase| peak.exceeds(increase)))));
    lines.push(String::new());
    lines.extend(diff.out_of_memory.iter().map(|device| format!("- **Ran out of memory** ({}).", text(device))));
    for problem in &diff.new_problems {
        let holder = problem.holder.as_ref().map_or(String::new(), |holder| format!(", held by {holder}"));
        let place =
            problem.kept_at.as_ref().or(problem.allocated_at.as_ref()).map_or(String::new(), |it| format!(", at {it}"));
        let story = text(&format!("{}{holder}{place}. {}", problem.summary, problem.fix));
        lines.push(format!("- **New problem** ({}): {story}", text(&problem.cause)));
    }
    lines.extend(diff.caveats.iter().map(|caveat| format!("- {}", text(caveat))));
    lines.join("\n").trim_end().to_owned() + "\n"
}

fn row(peak: &PeakChange, is_over: bool) -> String {
    let (before, after) = peak.compared();
    let change = after as f64 - before as f64;
    let percent = if before > 0 { format!(" ({:+.1}%)", 100.0 * change / before as f64) } else { String::new() };
    let (sign, bold) = (if change > 0.0 { "+" } else { "" }, if is_over { "**" } else { "" });
    let line = peak.line.as_ref().map_or(String::new(), |line| {
        format!("{}, from {} to {}", text(&line.place.to_string()), bytes(line.before_bytes), bytes(line.after_bytes))
    });
    let (device, then, now) = (text(&peak.device), bytes(peak.before_bytes), bytes(peak.after_bytes));
    format!("| {device} | {then} | {now} | {bold}{sign}{}{percent}{bold} | {line} |", signed_bytes(change as i64))
}
