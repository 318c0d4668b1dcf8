//! Untouched space for when the kernel refuses a mapping. Rust aborts the process if an allocation fails, so the probe
//! lives on these until it can give up in good order.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::mappings;
use crate::platform::arch::{PAGE, thread_id};

const FIXED_SIZE: usize = 16 << 20;

/// For any thread. It is part of the library, so it cannot be refused, and what is taken from it never comes back.
#[repr(align(4096))]
struct Fixed(UnsafeCell<[u8; FIXED_SIZE]>);
// SAFETY: `FIXED_USED` gives each part of it out once.
unsafe impl Sync for Fixed {}
static FIXED: Fixed = Fixed(UnsafeCell::new([0; FIXED_SIZE]));
static FIXED_USED: AtomicUsize = AtomicUsize::new(0);

pub(super) fn from_fixed(length: usize) -> Option<usize> {
    let fits = |used: usize| used.checked_add(length.next_multiple_of(PAGE)).filter(|&end| end <= FIXED_SIZE);
    Some(FIXED.0.get() as usize + FIXED_USED.fetch_update(Relaxed, Relaxed, fits).ok()?)
}

pub(super) fn is_in_fixed(block: *mut u8) -> bool {
    (block as usize).wrapping_sub(FIXED.0.get() as usize) < FIXED_SIZE
}

/// Whether the probe must stop, so that what is left of the fixed reserve sees it out.
pub fn is_exhausted() -> bool {
    FIXED_USED.load(Relaxed) > FIXED_SIZE / 4
}

/// Only the thread in `SPARE_OWNER` uses the other three.
static SPARE_OWNER: AtomicUsize = AtomicUsize::new(0);
static SPARE_START: AtomicUsize = AtomicUsize::new(0);
static SPARE_LENGTH: AtomicUsize = AtomicUsize::new(0);
static SPARE_WAS_NEEDED: AtomicBool = AtomicBool::new(false);

/// A reserve for the thread that walks the heap, which can grow with the walk.
pub struct Spare(());

impl Spare {
    /// `None` if the kernel refuses, or there is one already.
    pub fn new(length: usize) -> Option<Self> {
        SPARE_OWNER.compare_exchange(0, thread_id(), Relaxed, Relaxed).ok()?;
        SPARE_WAS_NEEDED.store(false, Relaxed);
        let (spare, length) = (Self(()), length.next_multiple_of(PAGE));
        SPARE_START.store(mappings::map(length, libc::MAP_NORESERVE)?, Relaxed);
        SPARE_LENGTH.store(length, Relaxed);
        Some(spare)
    }

    /// Makes it at least this long. False if the kernel refuses that, or has refused this thread anything else.
    pub fn cover(&mut self, length: usize) -> bool {
        let (start, old, length) =
            (SPARE_START.load(Relaxed), SPARE_LENGTH.load(Relaxed), length.next_multiple_of(PAGE));
        if SPARE_WAS_NEEDED.load(Relaxed) || old >= length {
            return !SPARE_WAS_NEEDED.load(Relaxed);
        }
        // SAFETY: nothing has been cut from it, so nothing points into it.
        let Some(moved) = (unsafe { mappings::remap(start..start + old, length) }) else { return false };
        SPARE_START.store(moved, Relaxed);
        SPARE_LENGTH.store(length, Relaxed);
        true
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        let (start, length) = (SPARE_START.load(Relaxed), SPARE_LENGTH.swap(0, Relaxed));
        // SAFETY: these are the pages that have not been given out.
        unsafe { mappings::unmap(start..start + length) };
        SPARE_OWNER.store(0, Relaxed);
    }
}

/// Cuts pages from the end. They are then a mapping like any other.
pub(super) fn from_spare(length: usize) -> Option<usize> {
    (SPARE_OWNER.load(Relaxed) == thread_id()).then(|| SPARE_WAS_NEEDED.store(true, Relaxed))?;
    let left = SPARE_LENGTH.load(Relaxed).checked_sub(length.next_multiple_of(PAGE))?;
    SPARE_LENGTH.store(left, Relaxed);
    Some(SPARE_START.load(Relaxed) + left)
}
