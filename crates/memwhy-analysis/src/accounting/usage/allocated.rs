//! The part of a peak that the program itself asked for, and the lines that did.
//!
//! What a limit counts varies between runs with the freed heap, the cache and the moments of the walks. This does not.

use std::collections::BTreeMap;

use memwhy_record::{Device, Origin, SiteBytes, SiteKind, Tick};
use memwhy_report::units::MIB;
use memwhy_report::{Ledger, LineAtPeak, Place, RowKind};

use crate::evidence::{Level, Observed, peaks};

const MOST_LINES: usize = 12;

fn highest_tick<'a>(observed: &Observed<'a>, device: Device) -> Option<&'a Tick> {
    observed.process.ticks.iter().max_by_key(|tick| Level::on(device, tick).highest)
}

fn of_process(observed: &Observed, device: Device) -> Option<u64> {
    let tracked = Level::on(device, highest_tick(observed, device)?).highest;
    let exact = peaks::highest(observed).find(|peak| peak.device == device.0).and_then(|peak| peak.exact_bytes);
    let inherited = observed.process.ticks.first().filter(|_| observed.is_forked());
    Some(exact.unwrap_or(tracked).saturating_sub(inherited.map_or(0, |tick| Level::on(device, tick).lowest)))
}

/// The largest sum of the own peaks of processes that were alive together. Whether their peaks met is a matter of timing.
pub(super) fn bytes(processes: &[&Observed], device: Device) -> Option<u64> {
    // What came before an attach was not seen.
    processes.first().filter(|it| it.run.recording.start.origin() != Origin::Attached)?;
    let mut changes: Vec<(f64, i64)> = Vec::new();
    for (observed, bytes) in processes.iter().filter_map(|it| Some((it, of_process(it, device)? as i64))) {
        changes.extend([(observed.process.began, bytes), (observed.end().max(observed.process.began), -bytes)]);
    }
    changes.sort_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(&a.1)));
    let add = |sum: &mut i64, (_, change): (f64, i64)| {
        *sum = sum.saturating_add(change);
        Some(sum.unsigned_abs())
    };
    changes.into_iter().scan(0, add).max()
}

/// What is not the program's, or is free for its next allocation.
pub(super) fn idle_bytes(ledger: &Ledger) -> u64 {
    let is_idle =
        |kind| matches!(kind, RowKind::AllocatorFree | RowKind::Cache | RowKind::Memwhy | RowKind::Unexplained);
    ledger.rows.iter().filter(|row| is_idle(row.kind)).fold(0, |sum, row| sum.saturating_add(row.bytes.max(0) as u64))
}

/// Of each line, the most that one process had at its peak. Largest first.
pub(super) fn lines(processes: &[&Observed], device: Device) -> Vec<LineAtPeak> {
    let mut most: BTreeMap<Place, u64> = BTreeMap::new();
    for observed in processes {
        let mut own: BTreeMap<Place, u64> = BTreeMap::new();
        for site in sites_at_peak(observed, device).filter(|it| !observed.is_import(it.site)) {
            if let Some(place) = observed.place_of(site.site) {
                *own.entry(place).or_default() += site.bytes;
            }
        }
        own.into_iter()
            .for_each(|(place, bytes)| _ = most.entry(place).and_modify(|it| *it = bytes.max(*it)).or_insert(bytes));
    }
    let mut lines: Vec<LineAtPeak> = most.into_iter().map(|(place, bytes)| LineAtPeak { place, bytes }).collect();
    lines.retain(|line| line.bytes >= MIB);
    lines.sort_by_key(|line| std::cmp::Reverse(line.bytes));
    lines.truncate(MOST_LINES);
    lines
}

/// Tensors and arrays are known at the very moment of their peak, and other blocks by the tick.
fn sites_at_peak<'a>(observed: &'a Observed, device: Device) -> impl Iterator<Item = SiteBytes> + 'a {
    let shares = peaks::highest(observed).filter(move |peak| peak.device == device.0).flat_map(|peak| &peak.shares);
    let is_other = move |it: &SiteBytes| {
        let site = observed.site(it.site).filter(|site| site.device == device.0);
        site.is_some_and(|site| matches!(site.kind(), SiteKind::Python | SiteKind::Native | SiteKind::Pinned))
    };
    let others = highest_tick(observed, device).into_iter().flat_map(|tick| observed.sites_at(tick.time));
    shares.map(|share| SiteBytes { site: share.site, bytes: share.bytes }).chain(others.filter(is_other))
}
