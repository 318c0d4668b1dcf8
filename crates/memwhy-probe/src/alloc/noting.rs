//! What a hook does about an allocation or a free.
//!
//! It never takes the GIL, which would deadlock against C++ mutexes. It records a free before doing it, since another
//! thread may get the same address at once. It unwinds before it locks, since the unwinder takes the loader's lock.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};

use memwhy_record::{Device, SiteKind};

use super::call_paths::InBackward;
use super::tracker::Allocation;
use super::{Block, LARGE, TRACKER, Tracker, Via, fork, may_be_tracked, native_stack, sampler};
use crate::layout::cpython::frames::PythonStack;
use crate::own_heap;

pub(super) type Pointer = *mut std::ffi::c_void;

static TRACKING: AtomicBool = AtomicBool::new(false);

pub(super) fn start() {
    TRACKING.store(true, Ordering::SeqCst);
}

/// From here on the hooks only forward.
pub fn stop() {
    TRACKING.store(false, Ordering::SeqCst);
}

#[inline(always)]
fn is_picked(size: usize) -> bool {
    size >= LARGE || sampler::picks(size)
}

/// Kept apart from `tracked`, the usual case needs no frame and ends in a jump to the real function.
#[inline(always)]
fn either<R, F: FnOnce() -> R>(is_tracked: bool, real: F, tracked: impl FnOnce(F) -> R) -> R {
    #[cold]
    #[inline(never)]
    fn apart<R>(action: impl FnOnce() -> R) -> R {
        action()
    }
    if is_tracked { apart(move || tracked(real)) } else { real() }
}

#[inline(always)]
pub(super) fn allocating(size: usize, real: impl FnOnce() -> Pointer) -> Pointer {
    either(is_picked(size), real, move |real| {
        let block = real();
        track(block as usize, size, Via::Malloc, Device::HOST);
        block
    })
}

/// `block` reads what `real` has written, if it succeeds.
#[inline(always)]
pub(super) fn allocating_aligned(
    size: usize,
    caller: usize,
    real: impl FnOnce() -> c_int,
    block: impl FnOnce() -> Pointer,
) -> c_int {
    either(is_picked(size), real, move |real| {
        let error = real();
        let address = if error == 0 { block() as usize } else { 0 };
        track_from(Some(caller), address, size, Via::Aligned, Device::HOST);
        error
    })
}

#[inline(always)]
pub(super) fn freeing(block: Pointer, real: impl FnOnce()) {
    either(may_be_tracked(block as usize), real, move |real| {
        forget(block as usize);
        real();
    });
}

#[cold]
#[inline(never)]
fn forget(address: usize) -> Option<Block> {
    with_tracker(|tracker| tracker.remove(address)).flatten()
}

#[inline(always)]
pub(super) fn reallocated(block: Pointer, size: usize, real: impl FnOnce() -> Pointer) -> Pointer {
    let old = if may_be_tracked(block as usize) { forget(block as usize) } else { None };
    let moved = real();
    if let Some(old) = old.filter(|_| moved.is_null() && size > 0) {
        with_tracker(|tracker| tracker.insert(block as usize, old));
    }
    allocating(size, || moved)
}

pub(super) fn mapped(start: Pointer, length: usize, via: Via) -> Pointer {
    if start != libc::MAP_FAILED {
        track(start as usize, length.next_multiple_of(4096), via, Device::HOST);
    } else if via == Via::Mmap {
        track(0, length, via, Device::HOST);
    }
    start
}

pub(super) fn remapped(start: Pointer, old_length: usize, length: usize, real: impl FnOnce() -> Pointer) -> Pointer {
    let old = with_tracker(|tracker| tracker.unmap(start as usize, old_length)).flatten();
    let moved = real();
    match old {
        Some(old) if moved == libc::MAP_FAILED => _ = with_tracker(|tracker| tracker.insert(start as usize, old)),
        Some(old) => _ = mapped(moved, length, old.via),
        None => {}
    }
    moved
}

#[inline(always)]
pub(super) fn cuda_changed(block: Pointer, change: i64, device: Device) {
    if change < 0 {
        freeing(block, || ());
    } else if is_picked(change as usize) {
        track(block as usize, change as usize, Via::Cuda, device);
    }
}

/// A null `address` is a refused request.
pub(super) fn track(address: usize, size: usize, via: Via, device: Device) {
    track_from(None, address, size, via, device);
}

/// `caller` is the return address of the hooked call, which may spare the unwinding.
#[cold]
#[inline(never)]
fn track_from(caller: Option<usize>, address: usize, size: usize, via: Via, device: Device) {
    let weight = if size >= LARGE || via.is_mapping() { size as u64 } else { sampler::weigh(size) };
    harmlessly(|| {
        let Some(no_fork) = fork::outside_fork() else { return };
        let (kind, native) = if via == Via::Cuda {
            (SiteKind::Tensor, Default::default())
        } else {
            native_stack::capture(caller, via == Via::Aligned)
        };
        drop(no_fork);
        let kind = match via {
            Via::MappedFile | Via::Reservation => SiteKind::Mapping,
            Via::Pinned => SiteKind::Pinned,
            Via::Driver | Via::DriverPool | Via::DriverMapping if !native_stack::is_cuda_allocator(native[0]) => {
                SiteKind::Native
            }
            // PyTorch's allocator cuts tensors from what it gets, unless the driver's pool does the caching.
            Via::Driver | Via::DriverMapping => {
                let is_piece = via == Via::DriverMapping;
                return TRACKER
                    .with(|tracker| tracker.cuda.add_segment(address, size as u64, device, is_piece))
                    .unwrap_or(());
            }
            Via::DriverPool => {
                crate::cuda::note_pool_use(device);
                SiteKind::Tensor
            }
            _ => kind,
        };
        let allocation = Allocation { address, size: size as u64, weight, via, device, kind, native };
        let python = PythonStack::of_this_thread();
        TRACKER.with(|tracker| tracker.allocate(&allocation, &python));
    });
}

pub fn with_tracker<R>(action: impl FnOnce(&mut Tracker) -> R) -> Option<R> {
    harmlessly(|| TRACKER.with(action)).flatten()
}

/// Keeps `errno`, and turns tracking off rather than let a fault of the probe's reach the program.
pub fn harmlessly<R>(action: impl FnOnce() -> R) -> Option<R> {
    if !TRACKING.load(Ordering::Relaxed) {
        return None;
    }
    // SAFETY: `errno` is this thread's own.
    let (errno, saved) = unsafe { (libc::__errno_location(), *libc::__errno_location()) };
    let result = catch_unwind(AssertUnwindSafe(action)).ok();
    if result.is_none() || own_heap::exhausted() {
        stop();
    }
    // SAFETY: as above.
    unsafe { *errno = saved };
    result
}

pub fn is_tracking() -> bool {
    TRACKING.load(Ordering::Relaxed)
}

pub fn driver_allocated(address: usize, size: usize, via: Via, device: Device) {
    // Small pinned blocks are cut from a larger mapping, which is tracked already.
    if size >= LARGE || via != Via::Pinned && sampler::picks(size) {
        track(address, size, via, device);
    }
}

pub fn driver_freeing(address: usize) {
    with_tracker(|tracker| tracker.free_from_driver(address));
}

pub(super) fn in_backward<R>(real: impl FnOnce() -> R) -> R {
    with_tracker(|tracker| tracker.sites.note_backward(&PythonStack::of_this_thread(), crate::cuda::has_started()));
    let _running = InBackward::begin();
    real()
}
