//! The data of a diff's page. `web/src/diff.ts` has the same types.

use anyhow::Result;
use memwhy_analysis::diff::Diff;
use memwhy_analysis::timeline::{self, Curve, Location};
use memwhy_record::Recording;
use memwhy_report::Place;
use serde::Serialize;

use super::{Sourced, data_element, document};

#[derive(Serialize)]
struct Comparison<'a> {
    version: &'static str,
    /// Here and below, before and then after.
    files: [String; 2],
    /// Of the pair of processes that changed most.
    curves: [Vec<Curve>; 2],
    diff: &'a Diff,
    /// For each of the diff's findings, and each of its holders.
    finding_places: Vec<Option<Sourced>>,
    holder_places: Vec<Option<Sourced>>,
}

pub fn diff(diff: &Diff, files: [String; 2], before: &Recording, after: &Recording) -> Result<String> {
    let pair = diff.processes.first();
    let sides = [(before, pair.and_then(|pair| pair.before_pid)), (after, pair.and_then(|pair| pair.after_pid))];
    let sourced = |place: &Option<Place>| place.clone().map(|place| Sourced::new(Location { place, own: true }));
    let comparison = Comparison {
        version: env!("CARGO_PKG_VERSION"),
        files,
        curves: sides.map(|(recording, pid)| pid.map_or_else(Vec::new, |pid| timeline::totals(recording, pid))),
        diff,
        finding_places: diff.findings.iter().map(|change| sourced(&change.finding()?.allocated_at)).collect(),
        holder_places: diff.holders.iter().map(|holder| sourced(&holder.allocated_at)).collect(),
    };
    Ok(document(&data_element("comparison", &comparison)?))
}
