//! Each GPU that the process uses, as it is during a pause.

use memwhy_record::{Card, CudaAllocator, CudaSetup, Device, GpuModel};
use pyo3::prelude::*;

use super::allocator::{self, Counters};
use super::nvml::{self, Usage};
use super::{events, overhead, queries};
use crate::tracking::{Segment, TRACKER, Tracker};

pub struct Reading {
    pub device: Device,
    pub usage: Option<Usage>,
    /// As the driver counts it.
    total_bytes: Option<u64>,
    pub counters: Counters,
    /// By address.
    pub segments: Vec<(usize, Segment)>,
}

/// Loads what [`read`] needs. The GIL must not be held, since this waits for the loader.
pub fn prepare() {
    queries::connect();
    nvml::connect();
}

pub fn read(py: Python) -> Vec<Reading> {
    let read_one = |card: queries::Card| {
        let on_device = |tracker: &mut Tracker| {
            let segments = tracker.cuda.segments.iter().filter(|(_, segment)| segment.device == card.device);
            segments.map(|(&address, &segment)| (address, segment)).collect()
        };
        Reading {
            device: card.device,
            counters: allocator::counters(py, card.device),
            segments: TRACKER.with(on_device).unwrap_or_default(),
            usage: nvml::usage(&card),
            total_bytes: card.total_bytes,
        }
    };
    if events::has_started() { queries::cards_in_use().into_iter().map(read_one).collect() } else { Vec::new() }
}

/// How much room each GPU has.
pub fn cards(py: Python) -> Vec<Card> {
    // A thread of the program's must keep its current device, which asking for another's cap would change.
    let current = events::has_started().then(queries::current_device).flatten();
    let describe = |Reading { device, usage, total_bytes, counters, segments }| {
        let fraction = current.is_none_or(|it| it == device).then(|| allocator::allowed_fraction(py, device)).flatten();
        let allocator = match () {
            () if events::uses_pool(device) => CudaAllocator::CudaMallocAsync,
            () if segments.iter().any(|(_, segment)| segment.is_piece) => CudaAllocator::ExpandableSegments,
            () => CudaAllocator::Native,
        };
        Card {
            device: device.0,
            reported: usage.and_then(|usage| usage.own),
            card_bytes: usage.map(|usage| usage.card_bytes).or(total_bytes),
            card_used: usage.and_then(|usage| usage.card_used),
            reserved: counters.reserved,
            foreign: overhead::foreign_on(device).unwrap_or(0),
            cap: fraction.zip(total_bytes).map(|(fraction, total)| (fraction * total as f64) as u64),
            allocator: allocator as i32,
        }
    };
    read(py).into_iter().map(describe).collect()
}

pub fn setup(py: Python) -> Option<CudaSetup> {
    let build_version = allocator::from_module(py, "torch.version", "cuda").and_then(|version| version.extract().ok());
    Some(CudaSetup {
        driver_version: queries::version()?,
        build_version: build_version.unwrap_or_default(),
        loads_lazily: queries::loads_lazily(),
        gpus: queries::cards_in_use()
            .iter()
            .filter_map(|card| Some(GpuModel { index: nvml::index(card), ..queries::model(card)? }))
            .collect(),
    })
}
