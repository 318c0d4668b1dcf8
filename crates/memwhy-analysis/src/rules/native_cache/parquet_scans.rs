//! Arrow's Parquet readers keep far more than the batch that a loop is at.

use memwhy_record::{Device, Look, SiteBytes};
use memwhy_report::Severity;

use super::CAUSE;
use crate::attribution::{Found, Verdict, size_and_place};
use crate::evidence::{Line, Mentioned, Observed};
use crate::libraries::pyarrow;

pub(super) fn detect(observed: &Observed, _: &Verdict) -> Vec<Found> {
    pyarrow::scans(observed.run.recording).into_iter().find_map(|scan| find(observed, scan)).into_iter().collect()
}

fn find(observed: &Observed, scan: pyarrow::Scan) -> Option<Found> {
    let walks: Vec<&Look> = observed.walks().collect();
    let of_arrow = |look| observed.library_memory(look).into_iter().find(|it| pyarrow::is_library(it.library));
    let is_scanning = |look: &&Look| is_in_loop_over(observed, look, scan.call);
    let (first, last) = (walks.iter().position(is_scanning)?, walks.iter().rposition(is_scanning)?);
    // What the pool had before the scan is not the reader's.
    let before = walks[..first].last().and_then(|look| of_arrow(look)).map_or(0, |it| it.bytes);
    let sightings = walks[first..=last].iter().filter_map(|&look| Some((look, of_arrow(look)?)));
    let (look, memory) = sightings.max_by_key(|(_, memory)| memory.bytes)?;
    let bytes = memory.bytes.saturating_sub(before);
    if memory.is_mostly_held || !observed.is_waste(bytes, observed.total_on(Device::HOST, look)) {
        return None;
    }
    let ran_out_in_it = observed.ran_out_on(Device::HOST) && last + 1 == walks.len();
    let severity = if ran_out_in_it { observed.severity_of_running_out() } else { Severity::Note };
    let mut finding = observed.finding(&CAUSE, severity, Device::HOST, bytes);
    finding.summary = format!("{} is in the buffers of Arrow's Parquet reader", size_and_place(&finding));
    finding.library = Some(memory.library.to_owned());
    finding.kept_at = Some(scan.call.line.place(observed.run.recording));
    (finding.why, finding.fix) = (scan.advice.why, scan.advice.fix);
    let is_arrows = |it: &SiteBytes| memory.sites.iter().any(|site| site.id == it.site);
    Some(Found { finding, sites: observed.sites_at(look.time).filter(is_arrows).collect() })
}

fn is_in_loop_over(observed: &Observed, look: &Look, call: Mentioned) -> bool {
    Line::running_loops(observed.run.recording, look).any(|(line, code, _)| call.is_statement_of(line.start_of(code)))
}
