//! What the page and the trace draw: each process over time, its holders and its peak.
//!
//! Only what was measured is here. A ledger exists only at heap walks and readings; between them there are totals and
//! the levels of lines, and nothing is interpolated.

mod curves;
mod events;
mod holders;
mod iterations;
mod ledgers;
mod outline;
mod peak;
mod places;

use std::collections::BTreeSet;

use memwhy_record::{Device, Recording};
use memwhy_report::{ProcessReport, Report, as_text};
use serde::Serialize;

use crate::Thresholds;
use crate::evidence::{Observed, Run};
use crate::step::Room;

pub use curves::{Allocated, Line, Resident};
pub use events::{Event, EventKind};
pub use holders::Walk;
pub use ledgers::Column;
pub use outline::{Curve, Outline, totals};
pub use peak::AlivePeak;
pub use places::{Location, Places};

/// How much to keep of one process. Peaks survive any of these.
#[derive(Clone, Copy)]
pub struct Detail {
    /// A curve gets up to twice this many points.
    pub points: usize,
    pub events: usize,
    pub columns: usize,
    pub walks: usize,
    /// In each walk, on each device.
    pub holders: usize,
}

#[derive(Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Timeline {
    pub began: f64,
    /// When the process was last seen, or died.
    pub ended: f64,
    pub events: Vec<Event>,
    /// How many marks `events` leaves out.
    pub marks_left_out: usize,
    /// Times, each with the calls of `backward()` by then.
    pub steps: Vec<(f64, u64)>,
    /// The GPUs, then the host.
    pub devices: Vec<DeviceTimeline>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct DeviceTimeline {
    #[serde(serialize_with = "as_text")]
    #[cfg_attr(feature = "typescript", ts(as = "String"))]
    pub device: Device,
    pub limit: Option<Limit>,
    /// Only the host has a total between readings.
    pub resident: Option<Resident>,
    pub allocated: Option<Allocated>,
    pub columns: Vec<Column>,
    pub walks: Vec<Walk>,
    pub peak: Option<AlivePeak>,
}

/// Other processes may share it, unless it is a cap.
#[derive(Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Limit {
    /// `machine`, `cgroup`, `card`, or `cap`, which counts only what PyTorch has reserved.
    pub kind: &'static str,
    pub bytes: u64,
    /// A cap that was not read, and shows only in a refusal on a card that had room.
    pub is_inferred: bool,
}

pub struct Drawn<'a> {
    pub process: &'a ProcessReport,
    /// The index of its recording.
    pub node: usize,
    pub timeline: Timeline,
}

/// Each of `report.processes` in turn, with as much as the same item of `details` asks for. `report` must be that of
/// `recordings`.
pub fn of_processes<'a>(
    recordings: &[Recording],
    report: &'a Report,
    places: &mut Places,
    details: &[Detail],
) -> impl Iterator<Item = Drawn<'a>> {
    let mut wanted = report.processes.iter().zip(details);
    recordings.iter().enumerate().flat_map(move |(node, recording)| {
        let run = Run::new(recording, Thresholds::default());
        let draw = |(observed, (process, &detail))| Drawn {
            process,
            node,
            timeline: of_process(&observed, process, places, detail),
        };
        run.processes().zip(wanted.by_ref()).map(draw).collect::<Vec<_>>()
    })
}

fn of_process(observed: &Observed, report: &ProcessReport, places: &mut Places, detail: Detail) -> Timeline {
    let process = observed.process;
    let (events, marks_left_out) = events::of(observed, detail.events);
    let devices: Vec<DeviceTimeline> = devices(observed)
        .into_iter()
        .map(|device| {
            let walks = holders::walks(observed, device, places, detail);
            let columns = ledgers::columns(observed, report, device, &walks, detail.columns);
            DeviceTimeline {
                device,
                limit: limit(observed, device),
                resident: curves::resident(process, detail.points).filter(|_| device == Device::HOST),
                allocated: curves::allocated(observed, device, places, &columns, detail.points),
                columns,
                walks,
                peak: peak::alive(observed, device, places),
            }
        })
        .collect();
    let times = events.iter().map(|event| event.seconds).chain(process.samples.last().map(|sample| sample.0));
    let ended = times.chain(process.looks.last().map(|look| look.time)).fold(observed.end(), f64::max);
    let steps = iterations::steps(observed, detail.points);
    Timeline { began: process.began, ended, events, marks_left_out, steps, devices }
}

fn devices(observed: &Observed) -> Vec<Device> {
    let process = observed.process;
    let at_looks = process.looks.iter().flat_map(|look| &look.gpus).map(|gpu| gpu.device);
    let gpus: BTreeSet<u32> = at_looks.chain(process.sites.values().map(|site| site.device)).collect();
    let host = Some(Device::HOST).filter(|_| !observed.run.recording.is_snapshot);
    gpus.into_iter().map(Device).filter(|&device| device != Device::HOST).chain(host).collect()
}

fn limit(observed: &Observed, device: Device) -> Option<Limit> {
    if device == Device::HOST {
        let limit = observed.run.outcome.limit.as_ref()?;
        return Some(Limit { kind: limit.kind, bytes: limit.bytes, is_inferred: false });
    }
    let cap = Room::of_gpu(observed, device).map_or_else(|| cap_in_force(observed, device), |room| room.cap());
    if let Some((bytes, is_read)) = cap {
        return Some(Limit { kind: "cap", bytes, is_inferred: !is_read });
    }
    let gpus = observed.process.looks.iter().flat_map(|look| &look.gpus);
    let bytes = gpus.filter(|gpu| gpu.device == device.0).find_map(|gpu| gpu.card_bytes)?;
    Some(Limit { kind: "card", bytes, is_inferred: false })
}

/// As [`Room::cap`], where no allocation failed: the latest that was read, if it would be met before the card is full.
fn cap_in_force(observed: &Observed, device: Device) -> Option<(u64, bool)> {
    let mut cards = observed.process.models.iter().flat_map(|census| &census.cards);
    let card = cards.rfind(|card| card.device == device.0 && card.cap.is_some())?;
    let cap = card.cap.filter(|cap| card.card_bytes.is_none_or(|whole| cap.saturating_add(card.context()) < whole))?;
    Some((cap, true))
}

/// To the millisecond, which halves the text that a time takes.
fn rounded(seconds: f64) -> f64 {
    (seconds * 1e3).round() / 1e3
}

/// Those that are `wanted`, and others at even steps back from the last, up to `most` in all.
fn spread<T>(items: Vec<T>, most: usize, wanted: impl Fn(&T) -> bool) -> Vec<T> {
    let room = most.saturating_sub(items.iter().filter(|item| wanted(item)).count());
    let (count, step) = (items.len(), if items.len() <= most { 1 } else { items.len().div_ceil(room.max(1)) });
    let is_on_step = |index: usize| room > 0 && (count - 1 - index).is_multiple_of(step);
    items
        .into_iter()
        .enumerate()
        .filter(|(index, item)| wanted(item) || is_on_step(*index))
        .map(|each| each.1)
        .collect()
}
