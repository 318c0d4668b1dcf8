//! The chunks of glibc's `malloc`.
//!
//! `mallinfo2` counts address space rather than resident pages, holds every arena's lock for as long as it takes, and
//! is missing before glibc 2.33. Reading the chunks needs no lock; a reading that other threads upset is detected.

use std::ops::Range;

use memwhy_graph::checkpoint;
use memwhy_system::pages::Pages;

use crate::platform::arch::PAGE;
use crate::platform::checked::Checked;
use crate::platform::real;

const PREVIOUS_IN_USE: usize = 1;
const MAPPED: usize = 2;
const FLAGS: usize = 7;
/// A chunk begins this far before the address that `malloc` returns.
pub const HEADER: usize = 16;
/// The heaps of arenas other than the main one are aligned to this.
const HEAP_ALIGNMENT: usize = 64 << 20;

fn in_use() -> bool {
    real::allocator().is_some_and(|allocator| allocator.is_glibc)
}

/// The size in a block's header, if it could be that of a chunk in a heap.
pub fn chunk_size(memory: &mut Checked, block: usize) -> Option<usize> {
    let word = memory.word(block.checked_sub(8).filter(|_| in_use() && block.is_multiple_of(16))?)?;
    Some(word & !FLAGS).filter(|size| word & MAPPED == 0 && size.is_multiple_of(16) && (32..1 << 46).contains(size))
}

/// What a small request takes of the heap.
pub fn chunk_size_for(request: u64) -> Option<u64> {
    in_use().then(|| (request + 8).next_multiple_of(16).max(32))
}

/// Whether a heap belongs to an arena other than the main one.
pub fn is_threads_heap(memory: &mut Checked, heap: &Range<usize>) -> bool {
    heap.start.is_multiple_of(HEAP_ALIGNMENT) && memory.word(heap.start).is_some_and(|arena| arena != 0)
}

/// The length of the chunk at `start`, if it is one that has a mapping to itself.
pub fn mapped_chunk(memory: &mut Checked, start: usize) -> Option<usize> {
    let size = memory.field(start, 8).filter(|_| in_use() && memory.word(start) == Some(0))?;
    // Newer releases store the length less one header.
    let length = [size, size + HEADER].into_iter().find(|size| size % PAGE == MAPPED)?;
    (length > PAGE).then_some(length - MAPPED)
}

/// The address ranges of all heaps.
pub fn heaps(memory: &mut Checked, pages: &Pages) -> Vec<Range<usize>> {
    let mut heaps: Vec<Range<usize>> = Vec::new();
    for mapping in
        pages.mappings.iter().filter(|mapping| in_use() && mapping.accessible && mapping.named_region().is_none())
    {
        if mapping.name == "[heap]" {
            // `madvise` and `fork` split the main heap into several mappings.
            match heaps.last_mut().filter(|heap| heap.end == mapping.range.start) {
                Some(heap) => heap.end = mapping.range.end,
                None => heaps.push(mapping.range.clone()),
            }
            continue;
        }
        let starts = (mapping.range.start.next_multiple_of(HEAP_ALIGNMENT)..mapping.range.end).step_by(HEAP_ALIGNMENT);
        // Reading an untouched page would make the kernel map it.
        for start in starts.filter(|&start| pages.is_likely_resident(start)) {
            let [arena, _, size, protected] = [0, 8, 16, 24].map(|offset| memory.field(start, offset).unwrap_or(0));
            let header_sized = (32..=64).contains(&(arena % HEAP_ALIGNMENT));
            if header_sized
                && 0 < size
                && size <= protected
                && protected <= HEAP_ALIGNMENT
                && protected.is_multiple_of(PAGE)
            {
                heaps.push(start..start + protected);
            }
        }
    }
    heaps
}

pub enum Stretch {
    InUse(Range<usize>),
    /// The chain of chunks broke off here, most likely because another thread changed it.
    Unread(Range<usize>),
}

/// Reports what is not free in a heap. Chunks waiting in a thread's cache or a fast bin count as in use.
/// `known_blocks` are the sorted addresses of some live blocks, at which a broken reading can resume.
pub fn read_heap(memory: &mut Checked, heap: Range<usize>, known_blocks: &[usize], mut found: impl FnMut(Stretch)) {
    let end =
        if is_threads_heap(memory, &heap) { heap.start + memory.field(heap.start, 16).unwrap_or(0) } else { heap.end };
    let mut chunk = first_chunk(memory, heap.start..end).unwrap_or(heap.start);
    // A heap that is full ends in two marker chunks.
    for step in 0.. {
        if chunk + 4 * HEADER > end {
            return;
        }
        checkpoint(step);
        let next = chunk_size(memory, chunk + HEADER).map(|size| chunk + size);
        match next {
            // The top chunk. Since the heap was measured it may have grown, been trimmed, or had a block cut from it.
            Some(next) if next.is_multiple_of(PAGE) && (next >= end || memory.word(next).is_none()) => return,
            Some(next) if next >= end && chunk_size(memory, next + HEADER).is_some() => return,
            Some(next) if next < end => {
                if memory.field(next, 8).is_some_and(|word| word & PREVIOUS_IN_USE != 0) {
                    found(Stretch::InUse(chunk..next));
                }
                chunk = next;
            }
            _ => {
                let resume = known_blocks.get(known_blocks.partition_point(|&block| block <= chunk + HEADER));
                let resume = resume.map_or(end, |block| end.min(block - HEADER));
                found(Stretch::Unread(chunk..resume));
                chunk = resume;
            }
        }
    }
}

/// An arena's heap begins with headers whose size depends on the version: take the first place from which a chain
/// of chunks runs.
fn first_chunk(memory: &mut Checked, heap: Range<usize>) -> Option<usize> {
    let begins_chain = |memory: &mut Checked, start: usize| {
        let mut chunk = start;
        memory.field(start, 8).is_some_and(|word| word & PREVIOUS_IN_USE != 0)
            && (0..3).all(|_| {
                chunk + 4 * HEADER > heap.end
                    || chunk_size(memory, chunk + HEADER).inspect(|size| chunk += size).is_some() && chunk <= heap.end
            })
    };
    (heap.start..heap.end.min(heap.start + 8192)).step_by(16).find(|&start| begins_chain(memory, start))
}
