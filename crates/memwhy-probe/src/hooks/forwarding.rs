//! What a hook does around the real function.
//!
//! It records a free before doing it, since another thread may get the same address at once.

use std::ffi::c_int;

use memwhy_record::Device;

use crate::devices::cuda::events;
use crate::platform::arch::PAGE;
use crate::tracking::trace::{self, CUDA_REQUEST, CudaRequest};
use crate::tracking::{
    self, Block, InBackward, LARGE, Via, brake, may_be_tracked, resizes, sampler, track, track_from, with_tracker,
};

pub type Pointer = *mut std::ffi::c_void;

/// With any of these, `mmap` can fail while there is memory, and callers try again without.
const DEMANDING_FLAGS: c_int = libc::MAP_HUGETLB | libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE | libc::MAP_32BIT;

#[inline(always)]
fn is_picked(size: usize) -> bool {
    size >= LARGE || sampler::picks(size)
}

/// The tracked path is out of line, so that the common one needs no frame and compiles to a tail call.
#[inline(always)]
fn fast_or_tracked<R, F: FnOnce() -> R>(is_tracked: bool, real: F, tracked: impl FnOnce(F) -> R) -> R {
    #[cold]
    #[inline(never)]
    fn outlined<R>(action: impl FnOnce() -> R) -> R {
        action()
    }
    if is_tracked { outlined(move || tracked(real)) } else { real() }
}

fn failed_for_lack_of_memory() -> bool {
    std::io::Error::last_os_error().raw_os_error() == Some(libc::ENOMEM)
}

fn allocated(block: Pointer, size: usize) -> Pointer {
    if !block.is_null() || failed_for_lack_of_memory() {
        track(block as usize, size, Via::Malloc, Device::HOST);
    }
    block
}

#[inline(always)]
pub fn allocating(size: usize, real: impl FnOnce() -> Pointer) -> Pointer {
    fast_or_tracked(is_picked(size), real, move |real| {
        brake::before_allocating(size);
        allocated(real(), size)
    })
}

/// `block` reads what `real` has written, if it succeeds.
#[inline(always)]
pub fn allocating_aligned(
    size: usize,
    caller: usize,
    real: impl FnOnce() -> c_int,
    block: impl FnOnce() -> Pointer,
) -> c_int {
    fast_or_tracked(trace::is_on() || is_picked(size), real, move |real| {
        brake::before_allocating(size);
        let error = real();
        if matches!(error, 0 | libc::ENOMEM) {
            track_from(Some(caller), if error == 0 { block() as usize } else { 0 }, size, Via::Aligned, Device::HOST);
        }
        error
    })
}

#[inline(always)]
pub fn freeing(block: Pointer, real: impl FnOnce()) {
    fast_or_tracked(may_be_tracked(block as usize), real, move |real| {
        forget(block as usize);
        real();
    });
}

#[cold]
#[inline(never)]
fn forget(address: usize) {
    tracking::untrack(|tracker| tracker.remove(address));
}

#[cold]
#[inline(never)]
fn forget_to_resize(address: usize) -> Option<Block> {
    with_tracker(|tracker| tracker.remove_to_resize(address)).flatten()
}

#[inline(always)]
pub fn reallocating(block: Pointer, size: usize, real: impl Fn(usize) -> Pointer) -> Pointer {
    if resizes::is_slight(block as usize, size) {
        let moved = Some(real(resizes::with_room(size))).filter(|it| !it.is_null()).unwrap_or_else(|| real(size));
        return if moved == block { moved } else { moved_slightly(block as usize, moved, size) };
    }
    let is_picked = is_picked(size);
    is_picked.then(|| brake::before_resizing(block as usize, size));
    let old = if may_be_tracked(block as usize) { forget_to_resize(block as usize) } else { None };
    let moved = real(size);
    if let Some(old) = old.filter(|_| moved.is_null() && size > 0) {
        with_tracker(|tracker| tracker.insert(block as usize, old));
    }
    is_picked.then(|| allocated(moved, size));
    resizes::note(moved as usize, size);
    moved
}

/// Another thread may have been given the old address by now. Its block has then taken the old one's place in the tracker.
#[cold]
#[inline(never)]
fn moved_slightly(old: usize, moved: Pointer, size: usize) -> Pointer {
    if !moved.is_null() {
        with_tracker(|tracker| {
            let is_same =
                tracker.heap_block(old).is_some_and(|block| block.size.abs_diff(size as u64) <= block.size / 32);
            is_same.then(|| tracker.remove_to_resize(old));
        });
    }
    if is_picked(size) { allocated(moved, size) } else { moved }
}

pub fn mapping(length: usize, access: c_int, flags: c_int, real: impl FnOnce() -> Pointer) -> Pointer {
    let via = Via::of_mapping(access, flags);
    (via == Via::Mmap).then(|| brake::before_allocating(length));
    let start = real();
    if start != libc::MAP_FAILED {
        track(start as usize, length.next_multiple_of(PAGE), via, Device::HOST);
    } else if via == Via::Mmap && flags & DEMANDING_FLAGS == 0 && failed_for_lack_of_memory() {
        track(0, length, via, Device::HOST);
    }
    start
}

pub fn remapping(start: Pointer, old_length: usize, length: usize, real: impl FnOnce() -> Pointer) -> Pointer {
    brake::before_allocating(length.saturating_sub(old_length));
    let old = with_tracker(|tracker| tracker.unmap(start as usize, old_length)).flatten();
    let moved = real();
    match old {
        Some(old) if moved == libc::MAP_FAILED => _ = with_tracker(|tracker| tracker.insert(start as usize, old)),
        Some(old) => track(moved as usize, length.next_multiple_of(PAGE), old.via, Device::HOST),
        None => {}
    }
    moved
}

#[inline(always)]
pub fn cuda_changed(block: Pointer, change: i64, [allocated, reserved]: [usize; 2], device: Device) {
    events::allocator_reported(device, allocated, reserved);
    if change < 0 {
        freeing(block, || ());
    } else if trace::is_on() {
        CUDA_REQUEST.set(CudaRequest { reserved: reserved as u64, ..CUDA_REQUEST.get() });
        track(block as usize, change as usize, Via::Cuda, device);
    } else if is_picked(change as usize) {
        track(block as usize, change as usize, Via::Cuda, device);
    }
}

pub fn in_backward<R>(real: impl FnOnce() -> R) -> R {
    tracking::note_backward(events::has_started());
    let _running = InBackward::begin();
    real()
}
