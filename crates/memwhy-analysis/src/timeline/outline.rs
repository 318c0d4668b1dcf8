//! A process in brief, to set beside others.

use std::collections::BTreeMap;

use memwhy_record::Device;
use serde::Serialize;

use super::curves::buckets;
use super::{DeviceTimeline, Timeline};
use crate::report::as_text;

const POINTS: usize = 60;

#[derive(Serialize)]
pub struct Outline {
    #[serde(serialize_with = "as_text")]
    pub device: Device,
    /// Times and bytes: resident on the host, allocated on a GPU.
    pub curve: Vec<(f64, u64)>,
    /// The same for PSS.
    pub proportional: Vec<(f64, u64)>,
    /// The last ledger's total, and its rows by kind.
    pub last: Option<u64>,
    pub kinds: BTreeMap<&'static str, i64>,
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
    let (seconds, bytes): (&[f64], &[u64]) = match (&timeline.resident, &timeline.allocated) {
        (Some(resident), _) => (&resident.seconds, &resident.total),
        (None, Some(allocated)) if timeline.device != Device::HOST => (&allocated.seconds, &allocated.highest),
        _ => (&[], &[]),
    };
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
