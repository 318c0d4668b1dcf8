//! The probe's own allocator. It stays out of the program's `malloc`, so that it cannot re-enter a hook, pin the
//! program's heap or move glibc's thresholds, and so that its pages can be told from the program's.
#![allow(unsafe_code)]

mod mappings;
mod reserves;

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::OnceLock;

use dlmalloc::Dlmalloc;
pub use mappings::{mapped_bytes, mappings, take_most_mapped};
pub use reserves::{Spare, is_exhausted};

use self::reserves::is_in_fixed;
use super::arch::PAGE;
use super::lock::Lock;

/// Blocks of this size get a mapping each, which goes back to the kernel when they are freed.
const MAPPED_FROM: usize = 128 << 10;
/// Zeroed blocks of this size have an entry for each node of a walk, and are used whole. Having the kernel fill them in at
/// once is quicker than a fault or two for each page.
const POPULATED_FROM: usize = 8 << 20;
const SEGMENT: usize = 1 << 20;

#[global_allocator]
static ALLOCATOR: OwnHeap = OwnHeap;
pub static SMALL_BLOCKS: Lock<Dlmalloc<Segments>> = Lock::new(Dlmalloc::new_with_allocator(Segments));
/// Called when the reserves are used up too. If it returns, Rust aborts the process.
pub static LAST_RESORT: OnceLock<fn()> = OnceLock::new();

fn map(length: usize, flags: c_int) -> *mut u8 {
    if let Some(start) = mappings::map(length, flags).or_else(|| reserves::from_spare(length)) {
        mappings::register(0..0, start..start + length);
        return start as *mut u8;
    }
    from_fixed_reserve(length)
}

fn from_fixed_reserve(length: usize) -> *mut u8 {
    reserves::from_fixed(length).unwrap_or_else(|| {
        LAST_RESORT.get().inspect(|give_up| give_up());
        0
    }) as *mut u8
}

pub struct Segments;

// SAFETY: `alloc` returns zeroed memory that nothing else uses, and no segment is ever moved or taken back.
unsafe impl dlmalloc::Allocator for Segments {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        let length = size.next_multiple_of(SEGMENT);
        (map(length, 0), length, 0)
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
        PAGE
    }
}

struct OwnHeap;

// SAFETY: a block's size decides which source it came from, and each source gets back only its own blocks.
// No type in the probe is aligned to more than a page.
unsafe impl GlobalAlloc for OwnHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() >= MAPPED_FROM {
            return map(layout.size(), 0);
        }
        // SAFETY: the layout is valid, as the caller promises.
        let block = SMALL_BLOCKS.with(|heap| unsafe { heap.malloc(layout.size(), layout.align()) });
        block.unwrap_or_else(|| from_fixed_reserve(layout.size()))
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if layout.size() >= POPULATED_FROM {
            return map(layout.size(), libc::MAP_POPULATE);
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
            if !is_in_fixed(block) {
                // SAFETY: the block came from this heap with this layout.
                SMALL_BLOCKS.with(|heap| unsafe { heap.free(block, layout.size(), layout.align()) });
            }
        } else if !is_in_fixed(block) {
            let pages = block as usize..block as usize + layout.size();
            mappings::register(pages.clone(), 0..0);
            // SAFETY: the block is a whole mapping of this length, which the caller is done with.
            unsafe { mappings::unmap(pages) };
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let pages = block as usize..block as usize + layout.size();
        // SAFETY: a block of this size outside the reserve is a whole mapping. Otherwise the bytes that both
        // blocks have are copied before the old one is freed.
        unsafe {
            if layout.size().min(size) >= MAPPED_FROM
                && !is_in_fixed(block)
                && let Some(moved) = mappings::remap(pages.clone(), size)
            {
                mappings::register(pages, moved..moved + size);
                return moved as *mut u8;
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
