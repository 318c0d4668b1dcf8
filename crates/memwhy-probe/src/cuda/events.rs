//! What the hooks note about CUDA as it happens.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering::Relaxed};

use memwhy_record::{Device, Milestone, SiteKind, Stage};
use memwhy_system::{nvml, process};

use super::driver;
use crate::alloc::{self, TRACKER};
use crate::own_heap;

const MOST_DEVICES: usize = 129;

pub static CAPTURING: AtomicBool = AtomicBool::new(false);

/// A block that PyTorch's allocator has from the driver.
#[derive(Clone, Copy)]
pub struct Segment {
    pub device: Device,
    pub size: u64,
    /// It was taken while a CUDA graph was being captured, so it belongs to that graph's pool.
    pub for_graph: bool,
}

/// Kept under the tracker's lock.
#[derive(Default)]
pub struct Notes {
    pub segments: BTreeMap<usize, Segment>,
    pub milestones: Vec<Milestone>,
}

impl Notes {
    pub const fn new() -> Self {
        Self { segments: BTreeMap::new(), milestones: Vec::new() }
    }

    pub fn add_segment(&mut self, address: usize, size: u64, device: Device) {
        self.segments.insert(address, Segment { device, size, for_graph: CAPTURING.load(Relaxed) });
    }
}

/// PyTorch's own totals, which come with each of its allocations. They are exact where tracking is sampled.
pub struct Totals {
    reserved: AtomicU64,
    most_allocated: AtomicU64,
}

static TOTALS: [Totals; MOST_DEVICES] =
    [const { Totals { reserved: AtomicU64::new(0), most_allocated: AtomicU64::new(0) } }; MOST_DEVICES];

/// The allocator's lock for this device is held, so nothing else writes these.
#[inline(always)]
pub fn allocator_reported(device: Device, allocated: usize, reserved: usize) {
    if let Some(totals) = TOTALS.get(device.0 as usize) {
        totals.reserved.store(reserved as u64, Relaxed);
        totals.most_allocated.store(totals.most_allocated.load(Relaxed).max(allocated as u64), Relaxed);
    }
}

pub fn most_allocated(device: Device) -> Option<u64> {
    Some(TOTALS.get(device.0 as usize)?.most_allocated.load(Relaxed)).filter(|&bytes| bytes > 0)
}

/// cuBLAS is told of its workspace before every use; there is one for each thread and stream.
pub fn note_workspace(address: usize) {
    static RECENT: [AtomicUsize; 16] = [const { AtomicUsize::new(0) }; 16];
    let slot = &RECENT[address.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 60];
    if slot.swap(address, Relaxed) != address {
        alloc::with_tracker(|tracker| tracker.heap_block(address).map(|block| block.is_workspace = true));
    }
}

static REACHED: AtomicU8 = AtomicU8::new(0);

pub fn has_started() -> bool {
    REACHED.load(Relaxed) != 0
}

/// Notes the overheads just before a stage's first use, and at every look.
pub fn reach(stage: Stage) {
    let bit = 1 << stage as u8;
    if stage != Stage::Look && REACHED.fetch_or(bit, Relaxed) & bit != 0 {
        return;
    }
    alloc::harmlessly(|| {
        driver::connect();
        let devices = driver::devices_in_use();
        let reported: Option<u64> = devices.iter().map(|(_, uuid)| nvml::usage(uuid)?.own).sum();
        let reserved: u64 = devices.iter().map(|(device, _)| TOTALS[device.0 as usize].reserved.load(Relaxed)).sum();
        let resident = process::own_memory().resident;
        TRACKER.with(|tracker| {
            let live = |counts: fn(Device, SiteKind) -> bool| -> u64 {
                let sites = tracker.sites.all.iter().zip(&tracker.site_gauges);
                sites.filter(|(site, _)| counts(Device(site.device), site.kind())).map(|(_, gauge)| gauge.live).sum()
            };
            let data =
                live(|device, kind| device == Device::HOST && !matches!(kind, SiteKind::Native | SiteKind::Mapping));
            let foreign = live(|device, kind| device != Device::HOST && kind == SiteKind::Native);
            let in_segments: u64 = tracker.cuda.segments.values().map(|segment| segment.size).sum();
            let milestone = Milestone {
                time: tracker.clock.now(),
                stage: stage as i32,
                host_overhead: resident.saturating_sub(data + own_heap::mapped_bytes() / 2),
                gpu_overhead: reported
                    .map(|bytes| bytes.saturating_sub(foreign + if in_segments > 0 { in_segments } else { reserved })),
            };
            tracker.cuda.milestones.push(milestone);
        });
    });
}
