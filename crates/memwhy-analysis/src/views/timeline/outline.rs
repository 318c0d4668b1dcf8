//! A process in brief, to set beside others.

use std::collections::BTreeMap;

use memwhy_record::{Device, Recording};
use memwhy_report::{RowKind, as_text};
use serde::Serialize;

use super::curves::{self, Allocated, Resident, buckets};
use super::{DeviceTimeline, Places, Timeline, devices};
use crate::Thresholds;
use crate::evidence::Run;

const POINTS: usize = 60;
const POINTS_TO_COMPARE: usize = 400;

#[derive(Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Curve {
    #[serde(serialize_with = "as_text")]
    #[cfg_attr(feature = "typescript", ts(as = "String"))]
    pub device: Device,
    /// As in [`Outline::curve`].
    pub points: Vec<(f64, u64)>,
}

/// One process's total on each device, to lay over another run's.
pub fn totals(recording: &Recording, pid: u32) -> Vec<Curve> {
    let run = Run::new(recording, Thresholds::default());
    let Some(observed) = run.processes().filter(|observed| observed.process.pid == pid).last() else {
        return Vec::new();
    };
    let curve = |device| {
        let resident = curves::resident(observed.process, POINTS_TO_COMPARE);
        let allocated = curves::allocated(&observed, device, &mut Places::default(), &[], POINTS_TO_COMPARE);
        let (seconds, bytes) = total(device, &resident, &allocated);
        Curve { device, points: seconds.iter().copied().zip(bytes.iter().copied()).collect() }
    };
    devices(&observed).into_iter().map(curve).collect()
}

fn total<'a>(
    device: Device,
    resident: &'a Option<Resident>,
    allocated: &'a Option<Allocated>,
) -> (&'a [f64], &'a [u64]) {
    match (device, resident, allocated) {
        (Device::HOST, Some(resident), _) => (&resident.seconds, &resident.total),
        (Device::HOST, ..) | (.., None) => (&[], &[]),
        (.., Some(allocated)) => (&allocated.seconds, &allocated.highest),
    }
}

#[derive(Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Outline {
    #[serde(serialize_with = "as_text")]
    #[cfg_attr(feature = "typescript", ts(as = "String"))]
    pub device: Device,
    /// Times and bytes: resident in RAM, allocated on a GPU.
    pub curve: Vec<(f64, u64)>,
    /// The same for PSS.
    pub proportional: Vec<(f64, u64)>,
    /// The last ledger's total, and its rows by kind.
    pub last: Option<u64>,
    pub kinds: BTreeMap<RowKind, i64>,
    /// The highest total that was seen.
    pub peak: u64,
}

impl Timeline {
    pub fn outlines(&self) -> Vec<Outline> {
        self.devices.iter().map(outline).collect()
    }
}

fn summits(seconds: &[f64], bytes: &[u64]) -> Vec<(f64, u64)> {
    let highest = buckets(seconds, POINTS).into_iter().filter_map(|bucket| bucket.max_by_key(|&index| bytes[index]));
    highest.map(|index| (seconds[index], bytes[index])).collect()
}

fn outline(timeline: &DeviceTimeline) -> Outline {
    let (seconds, bytes) = total(timeline.device, &timeline.resident, &timeline.allocated);
    let (times, sizes): (Vec<f64>, Vec<u64>) =
        timeline.resident.iter().flat_map(|curve| &curve.proportional).copied().unzip();
    let last = timeline.columns.iter().find(|column| column.is_last);
    let totals = timeline.columns.iter().map(|column| column.total);
    Outline {
        device: timeline.device,
        curve: summits(seconds, bytes),
        proportional: summits(&times, &sizes),
        last: last.map(|column| column.total),
        kinds: last.map(|column| column.by_kind()).unwrap_or_default(),
        peak: totals.chain(bytes.iter().copied()).max().unwrap_or(0),
    }
}
