//! Each GPU that the process uses, as it is during a pause.

use memwhy_record::{CudaSetup, Device};
use pyo3::prelude::*;

use super::allocator::{self, Counters};
use super::nvml::{self, Usage};
use super::{events, queries};
use crate::tracking::{Segment, TRACKER, Tracker};

pub struct Reading {
    pub device: Device,
    pub usage: Option<Usage>,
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
        }
    };
    if events::has_started() { queries::cards_in_use().into_iter().map(read_one).collect() } else { Vec::new() }
}

pub fn setup(py: Python) -> Option<CudaSetup> {
    let build_version = allocator::from_module(py, "torch.version", "cuda").and_then(|version| version.extract().ok());
    Some(CudaSetup {
        driver_version: queries::version()?,
        build_version: build_version.unwrap_or_default(),
        loads_lazily: queries::loads_lazily(),
        gpus: queries::models(),
    })
}
