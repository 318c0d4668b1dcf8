//! The size over time of some memory that a look found, from three kinds of evidence.
//!
//! The ages of its blocks say how much of what is there now was there before. The levels of the sites that it mostly
//! comes from follow it between looks and after the last. Earlier looks saw it directly. No step markers are needed.

mod context;
mod cuda_context;
pub mod passes;
mod refusal;
mod trend;

use std::collections::BTreeSet;

use memwhy_record::{Device, Look, Origins};
use memwhy_report::{Finding, Severity, units};

use crate::evidence::Observed;

pub use context::model_ran_lately;
pub use cuda_context::context_rise;
pub use trend::{Rise, Trend, trend};

/// A site speaks for a holder that has this share of the site's bytes.
const LINKING_SHARE: f64 = 0.08;

#[derive(Clone)]
pub struct Growth {
    pub trend: Trend,
    /// The size at the look, and what its own sites added afterwards.
    pub largest: u64,
    /// It grows by being replaced with something larger, rather than by keeping what is old.
    pub is_replaced: bool,
}

impl Growth {
    pub fn rise(&self) -> Option<Rise> {
        if let Trend::Growing(rise) = self.trend { Some(rise) } else { None }
    }

    pub fn grown(&self) -> u64 {
        self.rise().map_or(0, |rise| rise.bytes)
    }
}

/// `bytes` were found at `look`, with these origins. `seen` are their sizes at earlier looks.
pub fn follow(observed: &Observed, look: &Look, bytes: u64, origins: Option<&Origins>, seen: &[(f64, u64)]) -> Growth {
    let live = |id: u32| look.site_bytes.iter().find(|site| site.site == id).map_or(0, |site| site.bytes);
    let own_sites = origins.iter().flat_map(|origins| &origins.sites).filter(|site| !observed.is_import(site.site));
    let linked: Vec<_> =
        own_sites.clone().filter(|site| site.bytes as f64 >= LINKING_SHARE * live(site.site) as f64).collect();
    let sites: BTreeSet<u32> = linked.iter().map(|site| site.site).collect();
    let (covered, sampled) =
        (linked.iter().map(|site| site.bytes).sum::<u64>(), origins.map_or(0, |origins| origins.bytes));
    let imported = origins
        .iter()
        .flat_map(|origins| &origins.sites)
        .filter(|site| observed.is_import(site.site))
        .map(|site| site.bytes)
        .sum::<u64>();
    if 2 * imported > sampled {
        return Growth { trend: Trend::None, largest: bytes, is_replaced: false };
    }

    let levels: Vec<_> = observed.levels(&sites).collect();
    let level_at =
        |time: f64| levels[..levels.partition_point(|level| level.0 <= time)].last().map_or(0, |level| level.1);
    let at_look = level_at(look.time).max(covered).max(1);
    let mut points: Vec<(f64, u64)> = seen.iter().copied().chain([(look.time, bytes)]).collect();
    let mut largest = bytes;
    // A holder that kept its size while its sites grew only shares them with something else.
    let stood_still =
        seen.iter().any(|&(time, then)| 10 * then >= 9 * bytes && 10 * level_at(time) <= 7 * level_at(look.time));
    if !stood_still && covered > 0 && 7 * covered >= sampled {
        let scaled = |level: u64| (level as f64 * bytes as f64 / at_look as f64) as u64;
        points.extend(levels.iter().map(|&(time, lowest, _)| (time, scaled(lowest))));
        if 10 * covered >= 7 * at_look {
            let later: Vec<u64> =
                levels.iter().filter(|level| level.0 > look.time).map(|level| scaled(level.1)).collect();
            // While one block is copied into its successor, the sites hold both.
            let lasting = if origins.is_some_and(|origins| origins.blocks < 3) { 3 } else { 1 };
            largest = later.windows(lasting).filter_map(|window| window.iter().min().copied()).fold(bytes, u64::max);
        }
    }
    let births = origins.map_or(&[][..], |origins| &origins.births);
    let by_age = births
        .iter()
        .enumerate()
        .map(|(index, &birth)| (f64::from(birth), bytes * index as u64 / (births.len() as u64 - 1).max(1)));
    // Ages understate the past of anything that also drops old items, so they only fill in where levels are lower.
    points.extend(by_age.filter(|&(time, size)| size as f64 * at_look as f64 > level_at(time) as f64 * bytes as f64));
    points.sort_by(|a, b| a.0.total_cmp(&b.0));

    // What a forked process inherited is where it starts from.
    let began = observed.process.began;
    let inherited = points.iter().filter(|point| point.0 <= began && observed.is_forked()).map(|point| point.1).max();
    points.retain(|point| point.0 > began);
    points.insert(0, (began, inherited.unwrap_or(0)));
    points.iter_mut().for_each(|point| point.0 = observed.running_time(point.0));
    let replacing = |since: f64| {
        let afterwards: Vec<_> = levels.iter().filter(|level| observed.running_time(level.0) > since).collect();
        let turning_over = afterwards.iter().filter(|level| level.2 > level.1 && 10 * level.1 >= 7 * level.2).count();
        turning_over >= 4 && 2 * turning_over > afterwards.len()
    };
    let end = observed.running_time(observed.end());
    let mut trend = context::reconsider(observed, trend(&points, end, replacing), replacing);
    if !matches!(trend, Trend::Growing(_))
        && let Some(rise) =
            origins.and_then(|origins| refusal::rise_until_refused(observed, look, bytes, origins, &points))
    {
        trend = Trend::Growing(rise);
    }
    // Sites that it shares can suggest more growth than it has bytes.
    if let Trend::Growing(rise) = &mut trend
        && rise.bytes > largest
    {
        (rise.bytes, rise.bytes_per_second) = (largest, rise.bytes_per_second * largest as f64 / rise.bytes as f64);
    }
    let is_replaced = matches!(trend, Trend::Growing(rise) if births.get(births.len() / 2).is_some_and(|&median| {
            let now = observed.running_time(look.time).min(rise.until);
            let too_early_to_tell = now - rise.from < 0.1 * (rise.until - rise.from) && !is_last_walk(observed, look);
    too_early_to_tell || origins.is_some_and(|origins| origins.blocks < 3) || now - observed.running_time(median.into()) < 0.2 * (now - rise.from)
        }));
    Growth { trend, largest, is_replaced }
}

fn is_last_walk(observed: &Observed, look: &Look) -> bool {
    observed.walks().next_back().is_some_and(|last| std::ptr::eq(last, look))
}

/// A problem if it has grown enough or helped to exhaust the memory, a note if it is well on its way.
pub fn severity(observed: &Observed, device: Device, grown: u64) -> Option<Severity> {
    let threshold = observed.thresholds().growth;
    let caused_failure = observed.ran_out_on(device) && grown >= threshold / 2;
    if grown >= threshold || caused_failure {
        Some(Severity::Problem)
    } else {
        (grown >= threshold / 4).then_some(Severity::Note)
    }
}

/// Sets a finding's rate and time left, and gives its size and rate as the start of a summary.
pub fn headline(observed: &Observed, finding: &mut Finding, bytes_per_second: Option<f64>) -> String {
    let size = match finding.error_bytes {
        Some(error) => format!("{} (± {})", units::bytes(finding.bytes), units::bytes(error)),
        None => units::bytes(finding.bytes),
    };
    let place = if finding.device == Device::HOST { "the host".to_owned() } else { finding.device.to_string() };
    if observed.run.recording.is_snapshot && bytes_per_second.is_some() {
        return format!("{size} on {place}, still growing when the snapshot was taken");
    }
    let Some(rate) = bytes_per_second.filter(|&rate| rate > 0.0) else { return format!("{size} on {place}") };
    let on_card =
        observed.process.looks.iter().rev().flat_map(|look| &look.gpus).find(|gpu| gpu.device == finding.device.0);
    let headroom = match on_card {
        Some(gpu) => gpu.card_bytes.zip(gpu.card_used).map(|(all, used)| all.saturating_sub(used)),
        None => observed.run.limit.filter(|_| finding.device == Device::HOST).map(|limit| limit.headroom),
    };
    let headroom = headroom.filter(|_| !observed.ran_out_on(finding.device));
    (finding.bytes_per_second, finding.seconds_to_limit) = (Some(rate), headroom.map(|bytes| bytes as f64 / rate));
    format!("{size} on {place}, growing by {}", units::rate(rate))
}
