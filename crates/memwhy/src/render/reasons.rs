//! What `why --reasons` prints: why each large holder was or was not reported.

use memwhy_report::units::{MIB, bytes};
use memwhy_report::{Judgement, Report, Severity};

use super::page::{BLUE, BOLD, Page, RED, paint};

/// Without a pattern, smaller holders are listed only if they grow.
const LEAST_BYTES: u64 = 16 * MIB;

fn name(judgement: &Judgement) -> String {
    let unheld = || format!("blocks of {} that no object holds", judgement.library.as_deref().unwrap_or("native code"));
    judgement.holder.as_deref().map_or_else(unheld, str::to_owned)
}

fn wanted<'a>(report: &'a Report, pattern: Option<&str>) -> Vec<&'a Judgement> {
    let is_wanted = |judgement: &&Judgement| match pattern {
        Some(pattern) => memwhy_analysis::is_match(pattern, &name(judgement), judgement.allocated_at.as_ref()),
        None => judgement.bytes >= LEAST_BYTES || judgement.keeping.is_some(),
    };
    let mut judgements: Vec<&Judgement> = report.judgements.iter().filter(is_wanted).collect();
    judgements.sort_by_key(|judgement| (judgement.pid, std::cmp::Reverse((judgement.device, judgement.bytes))));
    judgements
}

pub fn as_data(report: &Report, pattern: Option<&str>) -> Vec<serde_json::Value> {
    let entry = |it: &Judgement| {
        serde_json::json!({
            "pid": it.pid,
            "device": it.device.to_string(),
            "holder": it.holder,
            "library": it.library,
            "bytes": it.bytes,
            "allocated_at": it.allocated_at,
            "iteration": it.pace.as_ref().map(|(iteration, _)| iteration),
            "bytes_per_iteration": it.pace.as_ref().map(|(_, each)| each),
            "cause": it.reported.map(|(_, cause)| cause.name),
            "severity": it.reported.map(|(severity, _)| severity),
            "reasons": it.reasons,
        })
    };
    wanted(report, pattern).into_iter().map(entry).collect()
}

pub fn reasons(report: &Report, pattern: Option<&str>, width: usize) -> String {
    let (judgements, mut page) = (wanted(report, pattern), Page::new(width));
    for group in judgements.chunk_by(|a, b| (a.pid, a.device) == (b.pid, b.device)) {
        let process = if report.processes.len() > 1 { format!(" in pid {}", group[0].pid) } else { String::new() };
        page.gap();
        page.line(format!("{}  holders{process}, each at its largest", paint(BOLD, &group[0].device.to_string())));
        group.iter().for_each(|judgement| write(&mut page, judgement));
    }
    if judgements.is_empty() {
        let none = match pattern {
            _ if !report.processes.iter().any(|process| process.examined) => {
                "The program's objects were never examined, so nothing was judged; `memwhy report` says why.".to_owned()
            }
            Some(pattern) => {
                format!("No holder that was large enough to judge has `{pattern}` in its path or its line.")
            }
            None => format!("Nothing grew, and nothing holds {} or more.", bytes(LEAST_BYTES)),
        };
        page.wrapped("", 0, &none);
    }
    page.finish().trim_start_matches('\n').to_owned()
}

fn write(page: &mut Page, judgement: &Judgement) {
    let pace = judgement.pace.as_ref().map(|(iteration, each)| iteration.pace(*each));
    let details: Vec<String> =
        judgement.allocated_at.as_ref().map(|place| place.short()).into_iter().chain(pace).collect();
    let lead = format!("{:>10}  ", bytes(judgement.bytes));
    page.with_aside(&lead, lead.len() + 2, &name(judgement), &details.join(", "));
    let outcome = match judgement.reported {
        Some((Severity::Problem, cause)) => paint(RED, &format!("problem[{}]", cause.name)),
        Some((Severity::Note, cause)) => paint(BLUE, &format!("note[{}]", cause.name)),
        None => "not reported".to_owned(),
    };
    page.wrapped(&format!("{:14}{outcome}: ", ""), 16, &judgement.reasons.join("; "));
}
