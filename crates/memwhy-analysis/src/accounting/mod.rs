//! Puts a report together: what was measured, the rules' findings, and what neither can vouch for.

mod acceptance;
mod attached;
pub mod caveats;
pub mod doubts;
pub mod ledger;
mod usage;
mod walks;

pub use acceptance::{Acceptance, accept};
use memwhy_record::Recording;
use memwhy_report::{ProcessReport, Report, Severity};

use crate::evidence::{Observed, Run, peaks};
use crate::rules::resolve;
use crate::{Thresholds, rules};

/// `recordings` are those of one job, one for each node.
pub fn analyse(recordings: &[Recording], thresholds: Thresholds) -> Report {
    let runs: Vec<Run> = recordings.iter().map(|recording| Run::new(recording, thresholds)).collect();
    let (mut report, mut of_processes) = (Report::default(), Vec::new());
    for run in &runs {
        let processes: Vec<Observed> = run.processes().collect();
        let of_job = rules::across_processes(run, &processes);
        let mut findings = of_job.clone();
        let (first_process, first_judgement) = (report.processes.len(), report.judgements.len());
        for process in &processes {
            let mut verdict = rules::within_process(process);
            let mut doubts = doubts::find(process, &mut verdict);
            doubts.retain(|doubt| {
                !of_job.iter().any(|it| {
                    it.holder.is_some() && it.allocated_at.is_some() && it.allocated_at.as_ref() == doubt.places.first()
                })
            });
            let unjudged = attached::unjudged_store(process, &verdict);
            report.inconclusive |= unjudged.is_some();
            let caveats = caveats::of_process(process).into_iter().chain(doubts.iter().map(caveats::of_doubt));
            of_processes.push((doubts.iter().map(|it| it.bytes).max(), caveats.chain(unjudged).collect()));
            report.doubts.extend(doubts);
            report.judgements.extend(verdict.judgements);
            findings.extend(verdict.findings);
            report.settled.extend(verdict.settled);
            report.processes.push(describe(process));
        }
        resolve::within_node(&mut findings);
        let has_problem = findings.iter().any(|finding| finding.severity == Severity::Problem);
        report.inconclusive |= caveats::was_blind(run, &processes)
            || !report.doubts.is_empty()
            || !has_problem && caveats::may_have_failed_for_memory(run, &processes);
        report.caveats.extend(caveats::of_run(run));
        report.findings.extend(findings);
        let (described, judgements) = (&report.processes[first_process..], &report.judgements[first_judgement..]);
        report.usage.extend(usage::of_node(run, &processes, described, judgements));
        report.trees.extend(run.tree_total());
    }
    of_processes.sort_by_key(|it| std::cmp::Reverse(it.0));
    report.caveats.splice(0..0, caveats::folded(of_processes.into_iter().map(|it| it.1).collect()));
    // Of several nodes, the one that ended worst speaks for the job.
    let outcomes = runs.iter().map(|run| run.outcome.clone());
    report.outcome =
        outcomes.max_by_key(|outcome| (outcome.out_of_memory.is_some(), !outcome.succeeded())).unwrap_or_default();
    let processes: Vec<Observed> = runs.iter().flat_map(Run::processes).collect();
    report.findings = resolve::within_job(report.findings, &processes, &report.processes, thresholds);
    report.working_folder = recordings.first().map_or(String::new(), |it| it.start.working_folder.clone());
    report.usage = usage::of_job(report.usage);
    report.settled.sort_by_key(|settled| std::cmp::Reverse(settled.bytes));
    let mut said = std::collections::BTreeSet::new();
    report.settled.retain(|settled| said.insert(settled.holder.to_string()));
    report.caveats.retain(|caveat| said.insert(caveat.clone()));
    report
}

pub fn describe(observed: &Observed) -> ProcessReport {
    let (process, began) = (observed.process, observed.run.recording.start.unix_time);
    ProcessReport {
        pid: process.pid,
        parent_pid: process.parent_pid,
        rank: observed.rank(),
        node: observed.run.recording.start.host_name.clone(),
        name: process.seen.as_ref().map(|seen| seen.name.clone()),
        lifetime: began + process.began..began + observed.end(),
        examined: observed.walks().next().is_some(),
        ledgers: ledger::of_process(observed),
        peaks: peaks::breakdowns(observed),
    }
}
