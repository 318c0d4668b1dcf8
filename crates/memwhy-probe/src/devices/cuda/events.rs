//! What the hooks note about CUDA as it happens.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};

use memwhy_record::{CudaGraphs, Device, Role, Stage};

use super::queries;
use crate::tracking;

pub(super) const MOST_DEVICES: usize = 129;

static CAPTURING: AtomicBool = AtomicBool::new(false);

/// Whether PyTorch is capturing a CUDA graph.
pub fn capturing(is_under_way: bool) {
    CAPTURING.store(is_under_way, Relaxed);
}

pub fn is_capturing() -> bool {
    CAPTURING.load(Relaxed)
}

static GRAPHS: AtomicU32 = AtomicU32::new(0);
static REPLAYS: AtomicU64 = AtomicU64::new(0);

pub fn graph_captured() {
    GRAPHS.fetch_add(1, Relaxed);
}

pub fn graph_destroyed() {
    let _ = GRAPHS.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
}

pub fn graph_replayed() {
    REPLAYS.fetch_add(1, Relaxed);
}

pub fn graphs() -> Option<CudaGraphs> {
    Some(CudaGraphs { alive: GRAPHS.load(Relaxed), replays: REPLAYS.load(Relaxed) })
        .filter(|it| *it != CudaGraphs::default())
}

/// Whether kernels run that are no operator's: those of a CUDA graph, or of Triton.
pub fn may_launch_unseen_kernels() -> bool {
    let is_launcher = |name: &str| name.starts_with("cuda_utils.") || name.starts_with("__triton_launcher.");
    let has_launcher =
        tracking::with_tracker(|tracker| tracker.sites.libraries.iter().any(|it| is_launcher(it.name())));
    REPLAYS.load(Relaxed) > 0 || has_launcher != Some(false)
}

static DRIVER_IS_WATCHED: AtomicBool = AtomicBool::new(false);

pub fn note_driver_watched() {
    DRIVER_IS_WATCHED.store(true, Relaxed);
}

/// Whether all that the process has asked of the driver has been seen.
pub fn is_driver_watched() -> bool {
    DRIVER_IS_WATCHED.load(Relaxed) && !has_joined_late()
}

/// PyTorch's own totals, which come with each of its allocations. They are exact where tracking is sampled.
pub struct Totals {
    allocated: AtomicU64,
    reserved: AtomicU64,
    most_allocated: AtomicU64,
    /// The backend is `cudaMallocAsync`, which reports nothing; the driver has its totals.
    in_pool: AtomicBool,
}

static TOTALS: [Totals; MOST_DEVICES] = [const {
    Totals {
        allocated: AtomicU64::new(0),
        reserved: AtomicU64::new(0),
        most_allocated: AtomicU64::new(0),
        in_pool: AtomicBool::new(false),
    }
}; MOST_DEVICES];

/// The allocator's lock for this device is held, so nothing else writes these.
#[inline(always)]
pub fn allocator_reported(device: Device, allocated: usize, reserved: usize) {
    if let Some(totals) = TOTALS.get(device.0 as usize) {
        totals.allocated.store(allocated as u64, Relaxed);
        totals.reserved.store(reserved as u64, Relaxed);
        totals.most_allocated.store(totals.most_allocated.load(Relaxed).max(allocated as u64), Relaxed);
    }
}

/// The allocator reports nothing when it gives a segment back, as `empty_cache()` makes it.
pub(super) fn segment_released(device: Device, bytes: u64) {
    if let Some(totals) = TOTALS.get(device.0 as usize) {
        totals.reserved.store(totals.reserved.load(Relaxed).saturating_sub(bytes), Relaxed);
    }
}

pub(super) fn allocated(device: Device) -> u64 {
    TOTALS.get(device.0 as usize).map_or(0, |totals| totals.allocated.load(Relaxed))
}

/// For each device whose allocator has reported: the bytes that it has allocated, and reserved.
pub fn reported_totals() -> impl Iterator<Item = (Device, u64, u64)> {
    let all =
        (0..).zip(&TOTALS).map(|(device, it)| (Device(device), it.allocated.load(Relaxed), it.reserved.load(Relaxed)));
    all.filter(|&(.., reserved)| reserved > 0)
}

pub fn note_pool_use(device: Device) {
    TOTALS.get(device.0 as usize).inspect(|totals| totals.in_pool.store(true, Relaxed));
}

pub(super) fn uses_pool(device: Device) -> bool {
    TOTALS.get(device.0 as usize).is_some_and(|totals| totals.in_pool.load(Relaxed))
}

fn pool(device: Device) -> Option<queries::Pool> {
    (has_started() && uses_pool(device)).then(|| queries::default_pool(device))?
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
        tracking::with_tracker(|tracker| {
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
    REACHED.load(SeqCst) != 0 && !INHERITED.load(Relaxed)
}

/// CUDA does not work after a fork, and its locks may belong to threads that are gone, so it is asked nothing there.
pub fn begin_child() {
    INHERITED.store(REACHED.load(Relaxed) != 0, Relaxed);
}

/// Says whether this is the first time.
pub(super) fn note_stage(stage: Stage) -> bool {
    let bit = 1 << stage as u8;
    REACHED.fetch_or(bit, SeqCst) & bit == 0
}
