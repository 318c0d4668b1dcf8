//! Says what this process's memory on each GPU is.
#![allow(unsafe_code)]

use std::collections::BTreeMap;

use memwhy_record::{CudaSetup, Device, GpuCensus, Region, Role, SiteBytes, SiteKind, cache};
use memwhy_system::maps::Tally;
use memwhy_system::nvml::{self, Usage};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyCFunction, PyDict, PyModule};

use super::events::{Segment, has_joined_late, has_started};
use super::{driver, queries};
use crate::alloc::TRACKER;
use crate::blocks::Blocks;
use crate::heap::Buffer;
use crate::layout::cpython::without_collector;

/// PyTorch rounds every block up to this.
const GRANULE: u64 = 512;

/// One device, as it was during the pause.
pub struct Reading {
    device: Device,
    usage: Option<Usage>,
    reserved: u64,
    active: u64,
    stranded: u64,
    segments: Vec<(usize, Segment)>,
}

/// A name in a module that is already imported. No `__getattr__` is consulted.
fn from_module<'py>(py: Python<'py>, module: &str, name: &str) -> Option<Bound<'py, PyAny>> {
    // SAFETY: the GIL is held, and the call returns a borrowed reference.
    let modules = unsafe { Bound::from_borrowed_ptr_or_opt(py, ffi::PyImport_GetModuleDict()) }?;
    modules.cast::<PyDict>().ok()?.get_item(module).ok()??.cast::<PyModule>().ok()?.dict().get_item(name).ok()?
}

/// PyTorch's counters. Its snapshot has more, but symbolizes every stack, noisily, if the user records a history.
fn counters(py: Python, device: Device) -> Option<[u64; 3]> {
    let statistics = from_module(py, "torch._C", "_cuda_memoryStats")?.call1((device.0 - 1,)).ok()?;
    let current =
        |name: &str| statistics.get_item(name).ok()?.get_item("all").ok()?.get_item("current").ok()?.extract().ok();
    Some([current("reserved_bytes")?, current("active_bytes")?, current("inactive_split_bytes")?])
}

fn has_tensors(device: Option<Device>) -> bool {
    let on_device = |number: u32| device.map_or(number != Device::HOST.0, |device| number == device.0);
    let tracked = TRACKER.with(|tracker| {
        tracker.devices.len() > 1
            && tracker.sites.all.iter().any(|site| on_device(site.device) && site.kind() == SiteKind::Tensor)
    });
    has_joined_late() || tracked == Some(true) || device.is_some_and(|device| super::most_allocated(device).is_some())
}

pub fn read(py: Python) -> Vec<Reading> {
    let read_one = |(device, uuid): (Device, [u8; 16])| {
        let [reserved, active, stranded] = has_tensors(Some(device))
            .then(|| queries::beside_capture(|| without_collector(py, || counters(py, device)))?)
            .flatten()
            .unwrap_or_default();
        let on_device = |tracker: &mut crate::alloc::Tracker| {
            tracker
                .cuda
                .segments
                .iter()
                .filter(|(_, segment)| segment.device == device)
                .map(|(&address, &segment)| (address, segment))
                .collect()
        };
        Reading {
            device,
            usage: nvml::usage(&uuid),
            reserved,
            active,
            stranded,
            segments: TRACKER.with(on_device).unwrap_or_default(),
        }
    };
    if has_started() { queries::devices_in_use().into_iter().map(read_one).collect() } else { Vec::new() }
}

pub fn setup(py: Python) -> Option<CudaSetup> {
    let build_version =
        from_module(py, "torch.version", "cuda").and_then(|version| version.extract().ok()).unwrap_or_default();
    Some(CudaSetup {
        driver_version: queries::version()?,
        build_version,
        loads_lazily: queries::loads_lazily(),
        gpus: queries::models(),
    })
}

/// Has PyTorch call `on_failure` when it runs out, before the error unwinds the stack. Says whether it is time yet.
pub fn watch_for_out_of_memory(on_failure: fn(Python)) -> bool {
    let attach = |py: Python| {
        let observer = PyCFunction::new_closure(py, None, None, move |arguments, _| on_failure(arguments.py())).ok()?;
        from_module(py, "torch._C", "_cuda_attach_out_of_memory_observer")?.call1((observer,)).ok().map(drop)
    };
    // Attaching would start CUDA if the program had not. It fails under `backend:cudaMallocAsync`.
    let is_time = has_started() && (has_tensors(None) || super::most_allocated(Device::cuda(0)).is_some());
    is_time.then(queries::connect).is_some() && Python::try_attach(|py| without_collector(py, || attach(py))).is_some()
}

pub fn take_census(reading: &Reading, blocks: &Blocks, buffers: &[Buffer]) -> GpuCensus {
    let &Reading { device, reserved, active, .. } = reading;
    let mut tally = Tally::default();
    let mut left = active;
    let mut add_active = |tally: &mut Tally, region, label: &str, bytes: u64| {
        tally.add(region, label, bytes.min(left));
        left -= bytes.min(left);
    };
    let entries = blocks.on_gpus();
    let is_foreign = |address: usize| {
        blocks
            .containing(device, address)
            .is_some_and(|index| blocks.site(&blocks.entries[index]).kind == SiteKind::Native)
    };
    for buffer in buffers.iter().filter(|buffer| buffer.device == device && !is_foreign(buffer.address)) {
        add_active(&mut tally, Region::Tensors, buffer.role.label(), buffer.length.next_multiple_of(GRANULE));
    }
    for entry in entries.iter().filter(|entry| blocks.site(entry).device == device) {
        if blocks.site(entry).kind == SiteKind::Native {
            tally.add(Region::Foreign, &blocks.site(entry).library, entry.block.weight);
        } else if entry.block.role == Role::Workspace && entry.buffer.is_none() {
            add_active(&mut tally, Region::Workspaces, "cuBLAS", entry.block.size);
        }
    }
    add_active(&mut tally, Region::Tensors, Role::Other.label(), u64::MAX);

    let (mut in_graph_pools, mut stranded_in_pools) = (0, 0);
    let mut pinning: BTreeMap<u32, u64> = BTreeMap::new();
    for (start, segment) in joined(&reading.segments) {
        let inside = &entries[entries.partition_point(|entry| entry.address < start)..];
        let inside = &inside[..inside.partition_point(|entry| entry.address < start + segment.size as usize)];
        let free = segment.size.saturating_sub(inside.iter().map(|entry| entry.block.weight).sum());
        if segment.for_graph {
            in_graph_pools += free;
            stranded_in_pools += if inside.is_empty() || segment.is_piece { 0 } else { free };
        } else if 2 * free > segment.size && !segment.is_piece {
            inside.iter().for_each(|entry| *pinning.entry(entry.block.site).or_default() += free / inside.len() as u64);
        }
    }
    let cached = reserved.saturating_sub(active);
    let in_graph_pools = in_graph_pools.min(cached);
    let stranded = reading.stranded.saturating_sub(stranded_in_pools).min(cached - in_graph_pools);
    tally.add(Region::Cache, cache::GRAPH_POOLS, in_graph_pools);
    tally.add(Region::Cache, cache::STRANDED, stranded);
    tally.add(Region::Cache, cache::RELEASABLE, cached - in_graph_pools - stranded);
    GpuCensus {
        device: device.0,
        reported: reading.usage.and_then(|usage| usage.own),
        card_bytes: reading.usage.map(|usage| usage.card_bytes),
        card_used: reading.usage.map(|usage| usage.card_used),
        reserved,
        parts: tally.into_census(0).parts,
        pinning: pinning.into_iter().map(|(site, bytes)| SiteBytes { site, bytes }).collect(),
        driver_watched: driver::is_watched() && !has_joined_late(),
    }
}

/// Makes one of each run of an expandable segment's pieces.
fn joined(segments: &[(usize, Segment)]) -> Vec<(usize, Segment)> {
    let mut joined = segments.to_vec();
    joined.dedup_by(|(next_start, next), (start, run)| {
        let continues = run.is_piece
            && next.is_piece
            && run.for_graph == next.for_graph
            && *start + run.size as usize == *next_start;
        run.size += if continues { next.size } else { 0 };
        continues
    });
    joined
}
