//! Growth of a native cache, whose own size says too little: it may be full, and still replace its entries.

use std::collections::BTreeSet;

use memwhy_record::{Device, Tick};

use super::feeder::allocated_on;
use super::rise::Rise;
use super::tuning::is_most;
use crate::evidence::{Counter, Level, Observed};

/// Whether its small blocks, with the freed heap that they keep from going back, rose for as long as the code that feeds
/// these sites ran. Each new entry may pin another part of the heap.
pub fn rises_with_its_heap(observed: &Observed, sites: &BTreeSet<u32>) -> bool {
    let size = |(tick, own): (&Tick, &Level)| {
        let tracked = Level::on(Device::HOST, tick).lowest;
        if own.lowest > 0 { tick.anonymous.saturating_sub(tracked.saturating_sub(own.lowest)) } else { 0 }
    };
    let sizes: Vec<u64> = observed.process.ticks.iter().zip(&observed.levels(sites)).map(size).collect();
    let work = work_feeding(observed, sites);
    let base = sizes.iter().copied().find(|&size| size > 0).unwrap_or(0);
    Rise::of(&sizes, base, observed.thresholds().growth, 0)
        .is_some_and(|rise| rise.keeps_pace_with(&work) && !rise.has_levelled_off(&work, observed.last_moment()))
}

/// Whether the last walk found no block of these sites from the later half of the work that feeds them.
pub fn has_stopped_gaining(observed: &Observed, sites: &BTreeSet<u32>) -> bool {
    let (Some(look), work) = (observed.walks().next_back(), work_feeding(observed, sites)) else { return false };
    let origins = look.unheld.iter().filter(|it| sites.contains(&it.site)).flat_map(|it| &it.origins);
    let newest = origins.filter_map(|it| Some(observed.moment(f64::from(*it.births.last()?)))).max();
    newest.is_some_and(|tick| is_most(work.during(tick + 1..=observed.moment(look.time)), work.total().max(1)))
}

fn work_feeding(observed: &Observed, sites: &BTreeSet<u32>) -> Counter {
    let paths: BTreeSet<u32> = sites.iter().filter_map(|&site| observed.site(site)?.path).collect();
    allocated_on(observed, &Vec::from_iter(paths))
}
