//! The probe's own allocator. It stays out of the program's `malloc`, so that it cannot re-enter a hook, pin the
//! program's heap or move glibc's thresholds, and so that its pages can be told from the program's.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::UnsafeCell;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use dlmalloc::Dlmalloc;
use rustix::mm::{self, MapFlags, MremapFlags, ProtFlags};

use crate::alloc::TRACKER;
use crate::lifecycle;
use crate::lock::Lock;

/// Blocks of this size get a mapping each, which goes back to the kernel when they are freed.
const MAPPED_FROM: usize = 128 << 10;
/// Zeroed blocks of this size have an entry for each node of a walk, and are used whole. Having the kernel fill them in at
/// once is quicker than a fault or two for each page.
const POPULATED_FROM: usize = 8 << 20;
const SEGMENT: usize = 1 << 20;
const RESERVE_SIZE: usize = 8 << 20;

#[global_allocator]
static ALLOCATOR: OwnHeap = OwnHeap;
pub static SMALL_BLOCKS: Lock<Dlmalloc<Segments>> = Lock::new(Dlmalloc::new_with_allocator(Segments));
/// The start and length of each mapping. One that finds no slot is merely missing from the ledger.
static MAPPINGS: [(AtomicUsize, AtomicUsize); 1024] = [const { (AtomicUsize::new(0), AtomicUsize::new(0)) }; 1024];
static MAPPED_BYTES: AtomicUsize = AtomicUsize::new(0);
static MOST_MAPPED: AtomicUsize = AtomicUsize::new(0);
static EXHAUSTED: AtomicBool = AtomicBool::new(false);

/// Rust aborts when an allocation fails. When the kernel refuses, this untouched space lets the probe wind down.
#[repr(align(4096))]
struct Reserve(UnsafeCell<[u8; RESERVE_SIZE]>);
// SAFETY: `RESERVE_USED` gives each part of it out once.
unsafe impl Sync for Reserve {}
static RESERVE: Reserve = Reserve(UnsafeCell::new([0; RESERVE_SIZE]));
static RESERVE_USED: AtomicUsize = AtomicUsize::new(0);

pub fn mapped_bytes() -> u64 {
    MAPPED_BYTES.load(Relaxed) as u64
}

/// The most that was mapped since the last call.
pub fn take_most_mapped() -> u64 {
    MOST_MAPPED.swap(0, Relaxed) as u64
}

/// Whether the kernel has refused the probe memory.
pub fn exhausted() -> bool {
    EXHAUSTED.load(Relaxed)
}

pub fn mappings() -> Vec<Range<usize>> {
    let ranges = MAPPINGS.iter().map(|(start, length)| (start.load(Relaxed), length.load(Relaxed)));
    ranges.filter(|&(start, _)| start != 0).map(|(start, length)| start..start + length).collect()
}

fn register(old: usize, new: *mut u8, old_length: usize, length: usize) {
    let claimed = |slot: &&(AtomicUsize, AtomicUsize)| {
        slot.0.load(Relaxed) == old && slot.0.compare_exchange(old, new as usize, Relaxed, Relaxed).is_ok()
    };
    if let Some(slot) = MAPPINGS.iter().find(claimed) {
        slot.1.store(length, Relaxed);
    }
    MAPPED_BYTES.fetch_add(length.wrapping_sub(old_length), Relaxed);
    MOST_MAPPED.fetch_max(MAPPED_BYTES.load(Relaxed), Relaxed);
}

fn map(length: usize, flags: MapFlags) -> *mut u8 {
    // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
    match unsafe {
        mm::mmap_anonymous(null_mut(), length, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | flags)
    } {
        Ok(start) => {
            register(0, start.cast(), 0, length);
            start.cast()
        }
        Err(_) => {
            EXHAUSTED.store(true, Relaxed);
            // The reserve is too small for a heap walk, and is kept for those who hold a lock.
            if !SMALL_BLOCKS.is_held_by_this_thread() && !TRACKER.is_held_by_this_thread() {
                lifecycle::abandon_if_probe_thread();
            }
            from_reserve(length)
        }
    }
}

fn from_reserve(length: usize) -> *mut u8 {
    let fits = |used: usize| used.checked_add(length.next_multiple_of(4096)).filter(|&end| end <= RESERVE_SIZE);
    RESERVE_USED
        .fetch_update(Relaxed, Relaxed, fits)
        .map_or(null_mut(), |at| RESERVE.0.get().cast::<u8>().wrapping_add(at))
}

fn in_reserve(block: *mut u8) -> bool {
    (block as usize).wrapping_sub(RESERVE.0.get() as usize) < RESERVE_SIZE
}

pub struct Segments;

// SAFETY: `alloc` returns zeroed memory that nothing else uses, and no segment is ever moved or taken back.
unsafe impl dlmalloc::Allocator for Segments {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        let length = size.next_multiple_of(SEGMENT);
        (map(length, MapFlags::empty()), length, 0)
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        null_mut()
    }

    fn free_part(&self, _: *mut u8, _: usize, _: usize) -> bool {
        false
    }

    fn free(&self, _: *mut u8, _: usize) -> bool {
        false
    }

    fn can_release_part(&self, _: u32) -> bool {
        false
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        4096
    }
}

struct OwnHeap;

// SAFETY: a block's size decides which source it came from, and each source gets back only its own blocks.
// No type in the probe is aligned to more than a page.
unsafe impl GlobalAlloc for OwnHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() >= MAPPED_FROM {
            return map(layout.size(), MapFlags::empty());
        }
        // SAFETY: the layout is valid, as the caller promises.
        let block = SMALL_BLOCKS.with(|heap| unsafe { heap.malloc(layout.size(), layout.align()) });
        block.unwrap_or_else(|| from_reserve(layout.size()))
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if layout.size() >= POPULATED_FROM {
            return map(layout.size(), MapFlags::POPULATE);
        }
        // SAFETY: the block has `layout.size()` bytes; fresh mappings are zero already.
        unsafe {
            let block = self.alloc(layout);
            if !block.is_null() && layout.size() < MAPPED_FROM {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if layout.size() < MAPPED_FROM {
            if !in_reserve(block) {
                // SAFETY: the block came from this heap with this layout.
                SMALL_BLOCKS.with(|heap| unsafe { heap.free(block, layout.size(), layout.align()) });
            }
        } else if !in_reserve(block) {
            register(block as usize, null_mut(), layout.size(), 0);
            // SAFETY: the block is a whole mapping of this length, which the caller is done with.
            let _ = unsafe { mm::munmap(block.cast(), layout.size()) };
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: a block of this size outside the reserve is a whole mapping. Otherwise the bytes that both
        // blocks have are copied before the old one is freed.
        unsafe {
            if layout.size().min(size) >= MAPPED_FROM
                && !in_reserve(block)
                && let Ok(moved) = mm::mremap(block.cast(), layout.size(), size, MremapFlags::MAYMOVE)
            {
                register(block as usize, moved.cast(), layout.size(), size);
                return moved.cast();
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
