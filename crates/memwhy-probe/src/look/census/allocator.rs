//! Where `malloc` keeps its memory, and how much of that is in use.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::transmute;
use std::ops::Range;
use std::ptr::null_mut;

use super::{Evidence, gaps, malloc_blocks, sorted};
use crate::layout::glibc::{self, Stretch};
use crate::look::blocks::{Blocks, Entry};
use crate::platform::checked::Checked;
use crate::platform::real;
use crate::tracking::{LARGE, TRACKER};

#[derive(Default)]
pub struct Heaps {
    pub ranges: Vec<Range<usize>>,
    /// Resident bytes in use, other than in large tracked blocks. `None` if the allocator is an unknown one.
    pub other_in_use: Option<u64>,
    /// Small blocks that the program has freed since the pause, which `other_in_use` may or may not include.
    pub freed_meanwhile: u64,
    /// Resident bytes that could not be told used or free.
    pub unread: u64,
    pub free_in_thread_arenas: u64,
}

/// `placed` are the ranges that are known to be something else.
pub fn survey(evidence: &Evidence, memory: &mut Checked, placed: &[Range<usize>]) -> Heaps {
    match real::allocator() {
        Some(allocator) if allocator.is_glibc => survey_glibc(evidence, memory),
        Some(_) => survey_other(evidence, placed),
        None => Heaps::default(),
    }
}

fn survey_glibc(evidence: &Evidence, memory: &mut Checked) -> Heaps {
    let Evidence { pages, blocks, .. } = evidence;
    let ranges = glibc::heaps(memory, pages);
    let known: Vec<usize> = malloc_blocks(blocks).map(|entry| entry.address).collect();
    // The program has resumed, so a large chunk may also be one that it has allocated since the pause.
    let is_tracked = |block: usize| {
        blocks.starting_at(block).is_some_and(|index| blocks.entries[index].block.is_exact())
            || TRACKER.with(|tracker| tracker.heap_block(block).is_some_and(|block| block.is_exact())) == Some(true)
    };
    // Neighbours are measured together, since a heap has millions of chunks.
    let (mut in_use, mut unread, mut run) = (0, 0, 0..0);
    let mut free_in_thread_arenas = 0;
    for heap in &ranges {
        let (before, mut large) = (in_use + unread, 0);
        glibc::read_heap(memory, heap.clone(), &known, |stretch| match stretch {
            Stretch::InUse(chunk) if chunk.len() >= LARGE && is_tracked(chunk.start + glibc::HEADER) => {
                large += pages.resident_in(chunk)
            }
            Stretch::InUse(chunk) if chunk.start == run.end => run.end = chunk.end,
            Stretch::InUse(chunk) => in_use += pages.resident_in(std::mem::replace(&mut run, chunk)),
            Stretch::Unread(range) => {
                // The tracked blocks still say most of what was there.
                let within =
                    blocks.entries[blocks.entries.partition_point(|entry| entry.address < range.start)..].iter();
                let mut known = 0;
                for entry in within.take_while(|entry| entry.address < range.end) {
                    known += if entry.block.is_exact() { pages.resident_in(entry.range()) } else { entry.block.weight };
                    in_use += if entry.block.is_exact() { 0 } else { entry.block.weight };
                }
                unread += pages.resident_in(range).saturating_sub(known);
            }
        });
        in_use += pages.resident_in(std::mem::take(&mut run));
        if glibc::is_threads_heap(memory, heap) {
            free_in_thread_arenas += pages.resident_in(heap.clone()).saturating_sub(in_use + unread - before + large);
        }
    }
    Heaps {
        ranges,
        other_in_use: Some(in_use),
        freed_meanwhile: freed_meanwhile(blocks),
        unread,
        free_in_thread_arenas,
    }
}

fn freed_meanwhile(blocks: &Blocks) -> u64 {
    let sampled = malloc_blocks(blocks).filter(|entry| !entry.block.is_exact());
    let is_freed = |entry: &&Entry| TRACKER.with(|tracker| tracker.heap_block(entry.address).is_none()) == Some(true);
    sampled.filter(is_freed).map(|entry| entry.block.weight).sum()
}

/// Another allocator's memory is the anonymous mappings in which its blocks are found.
fn survey_other(evidence: &Evidence, placed: &[Range<usize>]) -> Heaps {
    let Evidence { pages, blocks, .. } = evidence;
    let known: Vec<Range<usize>> = malloc_blocks(blocks).map(|entry| entry.range()).collect();
    let has_blocks = |range: &Range<usize>| {
        known.get(known.partition_point(|block| block.end <= range.start)).is_some_and(|block| block.start < range.end)
    };
    let placed = sorted(placed);
    let anonymous = pages.mappings.iter().filter(|mapping| mapping.named_region().is_none());
    let ranges = anonymous.flat_map(|mapping| gaps(mapping.range.clone(), &placed)).filter(has_blocks).collect();
    let large = malloc_blocks(blocks).filter(|entry| entry.block.is_exact());
    let rounded_size = function(c"nallocx").map(|address| {
        // SAFETY: jemalloc and tcmalloc both define `nallocx` so, and it only computes.
        unsafe { transmute::<usize, extern "C" fn(usize, c_int) -> usize>(address) }
    });
    let large: u64 = large
        .map(|entry| rounded_size.map_or(entry.block.size, |round| round(entry.block.size as usize, 0) as u64))
        .sum();
    Heaps {
        ranges,
        other_in_use: evidence.reported_in_use.map(|bytes| bytes.saturating_sub(large)),
        ..Heaps::default()
    }
}

fn function(name: &CStr) -> Option<usize> {
    real::allocator()?.function(name)
}

/// Asks jemalloc or tcmalloc how many bytes it has given out.
pub fn reported_in_use() -> Option<u64> {
    type Mallctl = unsafe extern "C" fn(*const c_char, *mut c_void, *mut usize, *mut c_void, usize) -> c_int;
    type Property = unsafe extern "C" fn(*const c_char, *mut usize) -> c_int;
    let (mallctl, property) = (function(c"mallctl"), function(c"MallocExtension_GetNumericProperty"));
    let (mut bytes, mut length, mut epoch) = (0usize, 8usize, 1u64);
    // SAFETY: these are the documented signatures, and each pointer is to a local of the stated size.
    let found = unsafe {
        if let Some(mallctl) = mallctl.map(|address| transmute::<usize, Mallctl>(address)) {
            mallctl(c"epoch".as_ptr(), null_mut(), null_mut(), (&raw mut epoch).cast(), 8);
            mallctl(c"stats.allocated".as_ptr(), (&raw mut bytes).cast(), &mut length, null_mut(), 0) == 0
        } else {
            transmute::<usize, Property>(property?)(c"generic.current_allocated_bytes".as_ptr(), &mut bytes) != 0
        }
    };
    found.then_some(bytes as u64)
}
