//! What the hooks note about CUDA as it happens.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering::Relaxed};

use memwhy_record::{Device, Milestone, Role, Stage};

use super::{overhead, queries};
use crate::alloc::{self, Block};

const MOST_DEVICES: usize = 129;

static CAPTURING: AtomicBool = AtomicBool::new(false);

/// Whether PyTorch is capturing a CUDA graph.
pub fn capturing(is_under_way: bool) {
    CAPTURING.store(is_under_way, Relaxed);
}

/// A block that PyTorch's allocator has from the driver.
#[derive(Clone, Copy)]
pub struct Segment {
    pub device: Device,
    pub size: u64,
    /// It was taken while a CUDA graph was being captured, so it belongs to that graph's pool.
    pub for_graph: bool,
    /// It is one piece of an expandable segment, so tensors may reach into the pieces beside it.
    pub is_piece: bool,
}

/// Kept under the tracker's lock.
#[derive(Default)]
pub struct Notes {
    pub segments: BTreeMap<usize, Segment>,
    /// Blocks from `cuMemCreate` that wait for `cuMemMap`.
    pub unmapped_handles: BTreeMap<usize, Device>,
    /// Where other libraries have mapped theirs.
    pub foreign_mappings: BTreeSet<usize>,
    /// cuBLAS's, by address.
    pub workspaces: BTreeMap<usize, Block>,
    pub milestones: Vec<Milestone>,
}

impl Notes {
    pub const fn new() -> Self {
        Self {
            segments: BTreeMap::new(),
            unmapped_handles: BTreeMap::new(),
            foreign_mappings: BTreeSet::new(),
            workspaces: BTreeMap::new(),
            milestones: Vec::new(),
        }
    }

    pub fn add_segment(&mut self, address: usize, size: u64, device: Device, is_piece: bool) {
        self.segments.insert(address, Segment { device, size, for_graph: CAPTURING.load(Relaxed), is_piece });
    }
}

/// PyTorch's own totals, which come with each of its allocations. They are exact where tracking is sampled.
pub struct Totals {
    reserved: AtomicU64,
    most_allocated: AtomicU64,
    /// The backend is `cudaMallocAsync`, which reports nothing; the driver has its totals.
    in_pool: AtomicBool,
}

static TOTALS: [Totals; MOST_DEVICES] = [const {
    Totals { reserved: AtomicU64::new(0), most_allocated: AtomicU64::new(0), in_pool: AtomicBool::new(false) }
}; MOST_DEVICES];

/// The allocator's lock for this device is held, so nothing else writes these.
#[inline(always)]
pub fn allocator_reported(device: Device, allocated: usize, reserved: usize) {
    if let Some(totals) = TOTALS.get(device.0 as usize) {
        totals.reserved.store(reserved as u64, Relaxed);
        totals.most_allocated.store(totals.most_allocated.load(Relaxed).max(allocated as u64), Relaxed);
    }
}

pub fn note_pool_use(device: Device) {
    TOTALS.get(device.0 as usize).inspect(|totals| totals.in_pool.store(true, Relaxed));
}

fn pool(device: Device) -> Option<queries::Pool> {
    (has_started() && TOTALS.get(device.0 as usize)?.in_pool.load(Relaxed)).then(|| queries::default_pool(device))?
}

pub fn reserved(device: Device) -> u64 {
    let reported = TOTALS.get(device.0 as usize).map_or(0, |totals| totals.reserved.load(Relaxed));
    pool(device).map_or(reported, |pool| pool.reserved)
}

pub fn most_allocated(device: Device) -> Option<u64> {
    // The program may reset the pool's figure, so the highest seen is kept.
    let in_pool = pool(device).map_or(0, |pool| pool.most_used);
    Some(TOTALS.get(device.0 as usize)?.most_allocated.fetch_max(in_pool, Relaxed).max(in_pool))
        .filter(|&bytes| bytes > 0)
}

/// cuBLAS is told of its workspace before every use; there is one for each thread and stream.
pub fn note_workspace(address: usize) {
    static RECENT: [AtomicUsize; 16] = [const { AtomicUsize::new(0) }; 16];
    let slot = &RECENT[address.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 60];
    if slot.swap(address, Relaxed) != address {
        alloc::with_tracker(|tracker| {
            let block = tracker.heap_block(address).map(|block| {
                block.role = Role::Workspace;
                *block
            });
            tracker.cuda.workspaces.extend(block.map(|block| (address, block)));
        });
    }
}

static REACHED: AtomicU8 = AtomicU8::new(0);
static INHERITED: AtomicBool = AtomicBool::new(false);

static JOINED_LATE: AtomicBool = AtomicBool::new(false);

/// PyTorch had started CUDA before the probe came, so no stage can be measured and the driver is not watched.
pub fn join_late() {
    queries::connect();
    JOINED_LATE.store(true, Relaxed);
    REACHED.store(u8::MAX, Relaxed);
}

pub fn has_joined_late() -> bool {
    JOINED_LATE.load(Relaxed)
}

pub fn has_started() -> bool {
    REACHED.load(Relaxed) != 0 && !INHERITED.load(Relaxed)
}

/// CUDA does not work after a fork, and its locks may belong to threads that are gone, so it is asked nothing there.
pub fn begin_child() {
    INHERITED.store(REACHED.load(Relaxed) != 0, Relaxed);
}

/// Notes the overheads just before a stage's first use.
pub fn reach(stage: Stage) {
    let bit = 1 << stage as u8;
    if REACHED.fetch_or(bit, Relaxed) & bit == 0 && has_started() {
        let milestone = alloc::harmlessly(|| overhead::measure(stage)).flatten();
        alloc::with_tracker(|tracker| tracker.cuda.milestones.extend(milestone));
    }
}
