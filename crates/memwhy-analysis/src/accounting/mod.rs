//! Puts a report together: the rules' findings, the ledgers, and what neither can vouch for.

pub mod caveats;
pub mod ledger;
mod ranks;

use memwhy_record::Recording;
use memwhy_report::{ProcessReport, Report};

use crate::evidence::{Observed, Run, peaks};
use crate::{Thresholds, rules};

/// `recordings` are those of one job, one for each node.
pub fn analyse(recordings: &[Recording], thresholds: Thresholds) -> Report {
    let runs: Vec<Run> = recordings.iter().map(|recording| Run::new(recording, thresholds)).collect();
    let mut report = Report::default();
    for run in &runs {
        let processes: Vec<Observed> = run.processes().collect();
        let mut findings = rules::across_processes(run, &processes);
        for process in &processes {
            let verdict = rules::within_process(process);
            let unexplained =
                [caveats::unexplained_growth(process, &verdict), caveats::unexplained_gpu_growth(process)];
            let unexplained: Vec<String> = unexplained.into_iter().flatten().collect();
            report.inconclusive |= !unexplained.is_empty() || !process.process.blind_spots.is_empty();
            report.caveats.extend(caveats::of_process(process).into_iter().chain(unexplained));
            findings.extend(verdict.findings);
            report.settled.extend(verdict.settled);
            report.processes.push(describe(process));
        }
        report.inconclusive |= !run.recording.blind_spots.is_empty() || run.recording.unread_bytes > 0;
        report.caveats.extend(caveats::of_run(run));
        report.findings.extend(findings);
        report.trees.extend(run.tree_total());
    }
    // Of several nodes, the one that ended worst speaks for the job.
    let outcomes = runs.iter().map(|run| run.outcome.clone());
    report.outcome =
        outcomes.max_by_key(|outcome| (outcome.out_of_memory.is_some(), !outcome.succeeded())).unwrap_or_default();
    report.findings = ranks::fold(std::mem::take(&mut report.findings), &report.processes);
    report.sort_findings();
    report.settled.sort_by_key(|settled| std::cmp::Reverse(settled.bytes));
    let mut said = std::collections::BTreeSet::new();
    report.settled.retain(|settled| said.insert(settled.holder.to_string()));
    report.caveats.retain(|caveat| said.insert(caveat.clone()));
    report
}

pub fn describe(observed: &Observed) -> ProcessReport {
    let process = observed.process;
    ProcessReport {
        pid: process.pid,
        parent_pid: process.parent_pid,
        rank: observed.rank(),
        node: observed.run.recording.start.host_name.clone(),
        name: process.seen.as_ref().map(|seen| seen.name.clone()),
        examined: observed.walks().next().is_some(),
        ledgers: ledger::of_process(observed),
        peaks: peaks::breakdowns(observed),
    }
}
