//! Enters an allocation in the tracker, from within a hook.
//!
//! It never takes the GIL, which would deadlock against C++ mutexes. It unwinds before it locks, since the unwinder
//! takes the loader's lock.
#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};

use memwhy_record::{Device, SiteKind};

use super::block::{Allocation, LARGE, Via};
use super::tracker::{TRACKER, Tracker};
use super::{native_stack, sampler};
use crate::layout::cpython::frames::PythonStack;
use crate::platform::own_heap;

static TRACKING: AtomicBool = AtomicBool::new(false);

pub fn start() {
    TRACKING.store(true, Ordering::SeqCst);
}

/// From here on the hooks only forward.
pub fn stop() {
    TRACKING.store(false, Ordering::SeqCst);
}

pub fn is_tracking() -> bool {
    TRACKING.load(Ordering::Relaxed)
}

/// A null `address` is a failed allocation.
pub fn track(address: usize, size: usize, via: Via, device: Device) {
    track_from(None, address, size, via, device);
}

/// `caller` is the return address of the hooked call, which may spare the unwinding.
#[cold]
#[inline(never)]
pub fn track_from(caller: Option<usize>, address: usize, size: usize, via: Via, device: Device) {
    let weight = if size >= LARGE || via.is_mapping() { size as u64 } else { sampler::weigh(size) };
    harmlessly(|| {
        let (kind, native) = if via == Via::Cuda {
            (SiteKind::Tensor, Default::default())
        } else {
            native_stack::capture(caller, via == Via::Aligned)
        };
        let kind = match via {
            Via::MappedFile | Via::Reservation => SiteKind::Mapping,
            Via::Pinned => SiteKind::Pinned,
            Via::Driver | Via::DriverMapping => SiteKind::Native,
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
    if !is_tracking() {
        return None;
    }
    // SAFETY: `errno` is this thread's own.
    let (errno, saved) = unsafe { (libc::__errno_location(), *libc::__errno_location()) };
    let result = catch_unwind(AssertUnwindSafe(action)).ok();
    if result.is_none() || own_heap::is_exhausted() {
        stop();
    }
    // SAFETY: as above.
    unsafe { *errno = saved };
    result
}
