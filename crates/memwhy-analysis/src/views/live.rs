//! What a view of a running job shows beside its [`Report`]: sizes as of now, their history, and what is growing.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use memwhy_record::{Device, Recording, Tick};
use memwhy_report::units::MIB;
use memwhy_report::{Moment, Report};

use crate::Thresholds;
use crate::accounting::{analyse, caveats, ledger};
use crate::evidence::{Observed, Run};
use crate::views::listing::{Listing, list_holders};

/// Growth is measured over the last third of a process's life, within these bounds.
const SHORTEST_WINDOW: f64 = 4.0;
const LONGEST_WINDOW: f64 = 1800.0;

pub struct Live {
    pub command: Vec<String>,
    pub report: Report,
    /// What the host's tightest limit still allows.
    pub headroom: Option<u64>,
    /// One for each of the report's processes, in the same order.
    pub processes: Vec<LiveProcess>,
}

pub struct LiveProcess {
    /// The host first.
    pub curves: Vec<Curve>,
    /// The seconds over which growth is measured.
    pub window: f64,
    /// Largest growth first.
    pub growers: Vec<Grower>,
    pub holders: Vec<Listing>,
    pub last_walk: Option<f64>,
    pub has_ended: bool,
}

/// Resident bytes on the host, and PyTorch's tensors on a GPU.
pub struct Curve {
    pub device: Device,
    pub points: Vec<(f64, u64)>,
    /// Over the window, rising or falling. It is a measurement, and no verdict.
    pub bytes_per_second: f64,
}

/// A line of the program, or from outside a row of the ledger, that has more than it had.
pub struct Grower {
    pub device: Device,
    pub name: String,
    pub bytes: u64,
    pub gained: u64,
}

impl Live {
    pub fn of(recording: &Recording, thresholds: Thresholds) -> Self {
        let run = Run::new(recording, thresholds);
        let mut listings = list_holders(recording, None);
        let processes = run.processes().map(|observed| {
            let holders = listings.extract_if(.., |listing| listing.pid == observed.process.pid).collect();
            LiveProcess::of(&observed, holders)
        });
        let mut report = analyse(std::slice::from_ref(recording), thresholds);
        if recording.end.is_none() {
            // That the recording has no end yet, or no probe yet, is no news while it is being written.
            let on_run = caveats::of_run(&run);
            let is_blind_spot = |caveat: &String| recording.blind_spots.iter().any(|spot| caveat.contains(&spot.why));
            report.caveats.retain(|caveat| !on_run.contains(caveat) || is_blind_spot(caveat));
        }
        Self {
            command: recording.start.command.clone(),
            processes: processes.collect(),
            headroom: run.limit.map(|limit| limit.headroom),
            report,
        }
    }

    /// Until the first device is full, by the findings. Where no process has been examined, by the host's curves.
    pub fn time_left(&self) -> Option<(Device, f64)> {
        if self.report.processes.iter().any(|process| process.examined) {
            let times = self.report.findings.iter().filter_map(|it| Some((it.device, it.seconds_to_limit?)));
            return times.min_by(|a, b| a.1.total_cmp(&b.1));
        }
        let running = self.processes.iter().filter(|process| !process.has_ended && process.window >= 1.0);
        let rate: f64 = running.filter_map(|process| process.curves.first()).map(|curve| curve.bytes_per_second).sum();
        Some((Device::HOST, self.headroom? as f64 / rate)).filter(|_| rate > 0.0)
    }
}

impl LiveProcess {
    fn of(observed: &Observed, holders: Vec<Listing>) -> Self {
        let process = observed.process;
        let mut points: BTreeMap<Device, Vec<(f64, u64)>> = BTreeMap::new();
        points.insert(Device::HOST, process.samples.iter().map(|(time, sample)| (*time, sample.resident)).collect());
        for tick in &process.ticks {
            for level in tick.devices.iter().filter(|level| level.of != Device::HOST.0) {
                points.entry(Device(level.of)).or_default().push((tick.time, level.highest));
            }
        }
        let end = process.samples.last().map_or(0.0, |sample| sample.0).max(observed.end());
        let life = (end - process.began).max(0.0);
        let window = (life / 3.0).clamp(SHORTEST_WINDOW, LONGEST_WINDOW).min(life);
        let curve = |(device, points): (Device, Vec<_>)| Curve {
            device,
            bytes_per_second: slope(&points, end - window),
            points,
        };
        let mut growers = if process.ticks.is_empty() {
            growing_rows(observed, end - window)
        } else {
            growing_lines(observed, end - window)
        };
        // Late in a long run, even a steady leak gains a small share of its size in one window.
        let least_share = (0.1 * window / life.max(1e-3)).min(0.02);
        growers.retain(|grower| grower.gained >= MIB.max((least_share * grower.bytes as f64) as u64));
        growers.sort_by_key(|grower| Reverse(grower.gained));
        let last_sweep = observed.run.recording.sweeps.last().map_or(0.0, |sweep| sweep.time);
        Self {
            curves: points.into_iter().map(curve).collect(),
            window,
            growers,
            holders,
            last_walk: observed.walks().next_back().map(|look| look.time),
            has_ended: observed.run.recording.end.is_some()
                || process.samples.last().is_some_and(|last| last.0 < last_sweep),
        }
    }
}

/// Between the low points of the two halves of the stretch, so that what comes and goes with each step cancels out.
fn slope(points: &[(f64, u64)], since: f64) -> f64 {
    let recent = &points[points.partition_point(|point| point.0 < since)..];
    let (Some(first), Some(last), true) = (recent.first(), recent.last(), recent.len() >= 4) else { return 0.0 };
    let (earlier, later) = recent.split_at(recent.partition_point(|point| point.0 < (first.0 + last.0) / 2.0));
    let [low, then] = [earlier, later].map(|half| half.iter().map(|point| point.1).min().unwrap_or(last.1) as f64);
    if (then - low).abs() < MIB as f64 { 0.0 } else { (then - low) / ((last.0 - first.0) / 2.0).max(1e-3) }
}

/// From the ticks, so it is fresh between walks.
fn growing_lines(observed: &Observed, since: f64) -> Vec<Grower> {
    let by_line = |tick: Option<&Tick>| {
        let mut lines: BTreeMap<(Device, String), u64> = BTreeMap::new();
        for level in tick.iter().flat_map(|tick| &tick.sites) {
            let Some(site) = observed.site(level.of) else { continue };
            let name = match observed.place_of(level.of) {
                _ if observed.is_import(level.of) => "imports".to_owned(),
                Some(place) => format!("{} in {}", place.short(), place.function),
                None if site.library.is_empty() => "code with no Python stack".to_owned(),
                None => site.library.clone(),
            };
            *lines.entry((Device(site.device), name)).or_default() += level.lowest;
        }
        lines
    };
    gains(&by_line(observed.tick_at(since)), by_line(observed.process.ticks.last()))
}

fn growing_rows(observed: &Observed, since: f64) -> Vec<Grower> {
    let looks = &observed.process.outside_looks;
    let by_row = |look: Option<&memwhy_record::OutsideLook>| {
        let ledger = look.and_then(|look| look.census.as_ref()).map(|it| ledger::of_census(it, Moment::Last, 0.0));
        let rows = ledger.into_iter().flat_map(|ledger| ledger.rows).filter(|row| row.bytes > 0);
        rows.map(|row| ((Device::HOST, row.label.unwrap_or_else(|| row.kind.to_string())), row.bytes as u64)).collect()
    };
    gains(&by_row(looks.iter().rfind(|look| look.time <= since).or(looks.first())), by_row(looks.last()))
}

fn gains(then: &BTreeMap<(Device, String), u64>, now: BTreeMap<(Device, String), u64>) -> Vec<Grower> {
    let grower = |(key, bytes): ((Device, String), u64)| {
        let gained = bytes.saturating_sub(then.get(&key).copied().unwrap_or(0));
        Grower { device: key.0, name: key.1, bytes, gained }
    };
    now.into_iter().map(grower).collect()
}
