//! Growth of small blocks together with the freed heap that they keep from going back.

use std::collections::BTreeSet;

use memwhy_record::{Device, Tick};

use super::feeder::allocated_on;
use super::rise::Rise;
use crate::evidence::{Level, Observed};

/// Whether the two rose for as long as the code that feeds these sites ran. A cache that has reached its bound goes on
/// replacing its entries, and each new one may pin another part of the heap.
pub fn rises_with_its_heap(observed: &Observed, sites: &BTreeSet<u32>) -> bool {
    let size = |(tick, own): (&Tick, &Level)| {
        let tracked = Level::on(Device::HOST, tick).lowest;
        if own.lowest > 0 { tick.anonymous.saturating_sub(tracked.saturating_sub(own.lowest)) } else { 0 }
    };
    let sizes: Vec<u64> = observed.process.ticks.iter().zip(&observed.levels(sites)).map(size).collect();
    let paths: BTreeSet<u32> = sites.iter().filter_map(|&site| observed.site(site)?.path).collect();
    let work = allocated_on(observed, &Vec::from_iter(paths));
    let base = sizes.iter().copied().find(|&size| size > 0).unwrap_or(0);
    Rise::of(&sizes, base, observed.thresholds().growth, 0)
        .is_some_and(|rise| rise.keeps_pace_with(&work) && !rise.has_levelled_off(&work, observed.last_moment()))
}
