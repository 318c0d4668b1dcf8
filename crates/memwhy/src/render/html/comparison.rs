//! The data of a diff's page.

use anyhow::Result;
use memwhy_analysis::diff::Diff;
use memwhy_analysis::timeline::{self, Curve, Location};
use memwhy_record::Recording;
use memwhy_report::Place;
use serde::Serialize;

use super::card::Card;
use super::{Sourced, data_element, document};

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(super) struct Comparison<'a> {
    version: &'static str,
    /// Here and below, before and then after.
    files: [String; 2],
    /// Of the pair of processes that changed most.
    curves: [Vec<Curve>; 2],
    diff: &'a Diff,
    /// For each of the diff's findings.
    cards: Vec<Option<Card<'a>>>,
    /// For each of its holders.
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
        cards: diff.findings.iter().map(|change| change.finding().map(Card::new)).collect(),
        holder_places: diff.holders.iter().map(|holder| sourced(&holder.allocated_at)).collect(),
    };
    Ok(document(&data_element("comparison", &comparison)?))
}
