//! What is known between readings: RSS from the sweeps, and live bytes by line from the ticks.

use std::collections::BTreeMap;
use std::ops::Range;

use memwhy_record::{Device, Process, Site, SiteKind, Tick};
use memwhy_report::Place;
use serde::Serialize;

use super::{Column, Places, rounded};
use crate::evidence::{Level, Observed};

const MOST_LINES: usize = 9;
/// A line is drawn by itself if it ever has this part of the largest.
const LEAST_SHARE: u64 = 200;

/// Samples of RSS.
#[derive(Default, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Resident {
    pub seconds: Vec<f64>,
    pub total: Vec<u64>,
    /// The part of `total` that no file backs.
    pub anonymous: Vec<u64>,
    /// Times and PSS, which is read less often, and only where there are several processes.
    #[serde(skip)]
    pub proportional: Vec<(f64, u64)>,
}

/// Tracked blocks, as requested, over the intervals that end at `seconds`. In each, the lines add up to at most
/// `lowest`, which is at most `highest`.
#[derive(Default, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Allocated {
    pub seconds: Vec<f64>,
    pub lowest: Vec<u64>,
    pub highest: Vec<u64>,
    /// Largest first.
    pub lines: Vec<Line>,
    /// Times of heap walks, each with what every one of `lines` had then.
    pub at_walks: Vec<(f64, Vec<u64>)>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Line {
    /// `train.py:41`, or what allocated where there is no such place.
    pub name: String,
    pub place: Option<usize>,
    /// The least that it had in each interval.
    pub bytes: Vec<u64>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    Place(Place),
    Other(String),
}

/// Runs of neighbours to draw as one point. Each ends when it has its share of either the time or the points, so that
/// a thinned recording keeps both its long past and its dense present.
pub fn buckets(times: &[f64], points: usize) -> Vec<Range<usize>> {
    let span = times.last().zip(times.first()).map_or(0.0, |(last, first)| last - first) / points as f64;
    let (most, mut start) = (times.len().div_ceil(points), 0);
    let mut buckets = Vec::new();
    for (index, time) in times.iter().enumerate() {
        if index + 1 - start >= most || time - times[start.saturating_sub(1)] >= span || index + 1 == times.len() {
            buckets.push(start..index + 1);
            start = index + 1;
        }
    }
    buckets
}

pub fn resident(process: &Process, points: usize) -> Option<Resident> {
    // A process that has exited and not yet been waited for has no memory to report.
    let samples: Vec<_> = process.samples.iter().filter(|(_, sample)| sample.resident > 0).collect();
    let times: Vec<f64> = samples.iter().map(|sample| sample.0).collect();
    let proportional =
        samples.iter().filter_map(|(time, sample)| Some((rounded(*time), sample.proportional?))).collect();
    let mut curve = Resident { proportional, ..Resident::default() };
    for bucket in buckets(&times, points) {
        let (time, sample) = samples[bucket].iter().max_by_key(|(_, sample)| sample.resident)?;
        curve.seconds.push(rounded(*time));
        curve.total.push(sample.resident);
        curve.anonymous.push(sample.anonymous.min(sample.resident));
    }
    Some(curve).filter(|curve| !curve.seconds.is_empty())
}

fn origin(observed: &Observed, site: &Site) -> Origin {
    match observed.place_of(site.id) {
        _ if observed.is_import(site.id) => Origin::Other("imports".to_owned()),
        Some(place) => Origin::Place(place),
        None => Origin::Other(placeless(site)),
    }
}

/// What to call a site that has no frame of the user's.
pub fn placeless(site: &Site) -> String {
    match (site.phase(), site.frames.first()) {
        (memwhy_record::Phase::Backward, None) => "backward(), in autograd's thread".to_owned(),
        (_, Some(frame)) => Place::from(frame).short(),
        _ if site.library.is_empty() => "no Python stack".to_owned(),
        _ => format!("{}, with no Python stack", site.library),
    }
}

/// `at_walks` is for those of `columns` that are heap walks.
pub fn allocated(
    observed: &Observed,
    device: Device,
    places: &mut Places,
    columns: &[Column],
    points: usize,
) -> Option<Allocated> {
    let process = observed.process;
    let mut origins: BTreeMap<Origin, usize> = BTreeMap::new();
    let mut origin_of: BTreeMap<u32, usize> = BTreeMap::new();
    for site in process.sites.values().filter(|site| site.device == device.0 && site.kind() != SiteKind::Mapping) {
        let count = origins.len();
        origin_of.insert(site.id, *origins.entry(origin(observed, site)).or_insert(count));
    }
    let floors = |tick: &Tick| {
        let mut floors = vec![0u64; origins.len()];
        for level in tick.sites.iter().filter(|level| level.lowest > 0) {
            if let Some(&index) = origin_of.get(&level.of) {
                floors[index] = floors[index].saturating_add(level.lowest);
            }
        }
        floors
    };
    let mut curve = Allocated::default();
    let mut by_bucket: Vec<Vec<u64>> = Vec::new();
    for bucket in buckets(&process.ticks.iter().map(|tick| tick.time).collect::<Vec<_>>(), points) {
        let ticks = &process.ticks[bucket];
        let least = ticks.iter().map(floors).reduce(|a, b| a.into_iter().zip(b).map(|(a, b)| a.min(b)).collect())?;
        let totals = ticks.iter().map(|tick| Level::on(device, tick));
        let of_lines = least.iter().fold(0u64, |sum, &bytes| sum.saturating_add(bytes));
        let lowest = totals.clone().map(|total| total.lowest).min()?.max(of_lines);
        curve.seconds.push(rounded(ticks.last()?.time));
        curve.lowest.push(lowest);
        curve.highest.push(totals.map(|total| total.highest).max()?.max(lowest));
        by_bucket.push(least);
    }
    let height = |index: usize| by_bucket.iter().map(|floors| floors[index]).max().unwrap_or(0);
    let mut ranked: Vec<_> = origins.into_iter().map(|(origin, index)| (height(index), index, origin)).collect();
    ranked.sort_by_key(|line| std::cmp::Reverse(line.0));
    let least = ranked.first().map_or(0, |line| line.0 / LEAST_SHARE);
    ranked.truncate(MOST_LINES);
    ranked.retain(|line| line.0 > least);
    for walk in observed.walks().filter(|walk| columns.iter().any(|column| column.seconds == rounded(walk.time))) {
        // A walk counts only the sites that it names. The small ones are as they were just before it.
        let before = process.ticks[..process.ticks.partition_point(|tick| tick.time <= walk.time)].last();
        let levels = before.iter().flat_map(|tick| &tick.sites).map(|level| (level.of, level.lowest));
        let by_site: BTreeMap<u32, u64> = levels.chain(walk.site_bytes.iter().map(|it| (it.site, it.bytes))).collect();
        let of_line = |index: usize| {
            let sites = by_site.iter().filter(|(site, _)| origin_of.get(site) == Some(&index));
            sites.fold(0u64, |sum, (_, &bytes)| sum.saturating_add(bytes))
        };
        curve.at_walks.push((rounded(walk.time), ranked.iter().map(|line| of_line(line.1)).collect()));
    }
    for (_, index, origin) in ranked {
        let (name, place) = match origin {
            Origin::Place(place) => (place.short(), Some(places.of_place(place))),
            Origin::Other(name) => (name, None),
        };
        curve.lines.push(Line { name, place, bytes: by_bucket.iter().map(|floors| floors[index]).collect() });
    }
    Some(curve).filter(|curve| curve.highest.iter().any(|&bytes| bytes > 0))
}

#[cfg(test)]
mod tests {
    use memwhy_record::ProcessSample;

    use super::*;

    #[test]
    fn a_curve_with_fewer_points_keeps_its_peak() {
        let sample = |step: u32| ProcessSample { resident: if step == 4321 { 900 } else { 100 }, ..Default::default() };
        let samples = (0..10_000).map(|step| (f64::from(step).sqrt(), sample(step))).collect();
        let curve = resident(&Process { samples, ..Process::default() }, 50).unwrap();
        assert!((50..=100).contains(&curve.seconds.len()));
        let peak = curve.total.iter().position(|&bytes| bytes == 900).unwrap();
        assert_eq!(curve.seconds[peak], rounded(4321f64.sqrt()));
    }
}
