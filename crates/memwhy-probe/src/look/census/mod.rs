//! Says what each resident page of the process is. What cannot be placed is left out, and so stays unexplained.

mod allocator;
pub mod gpu;

use std::ops::{ControlFlow, Range, RangeInclusive};

pub use allocator::reported_in_use;
use memwhy_record::{BEFORE_TRACKING, Census, Device, Region, Role, SiteKind};
use memwhy_system::maps::{Tally, is_thread_stack};
use memwhy_system::pages::Pages;

use crate::layout::{glibc, pymalloc};
use crate::look::blocks::{Blocks, Entry};
use crate::look::heap::{Buffer, BufferKind};
use crate::platform::arch::PAGE;
use crate::platform::checked::Checked;
use crate::platform::libraries::{self, Library};
use crate::tracking::{LARGE, Via};

/// What was copied during the pause.
pub struct Evidence<'a> {
    pub pages: &'a Pages,
    pub blocks: &'a Blocks,
    pub buffers: &'a [Buffer],
    pub own_mappings: &'a [Range<usize>],
    /// What an allocator other than glibc's said that it had given out.
    pub reported_in_use: Option<u64>,
}

pub fn take(evidence: &Evidence, memory: &mut Checked) -> Census {
    let Evidence { pages, blocks, .. } = evidence;
    let mut tally = Tally::default();
    let mut placed: Vec<Range<usize>> = Vec::new();
    let mut place = |range: Range<usize>, region, label: &str| {
        tally.add(region, label, pages.resident_in(range.clone()));
        placed.push(range);
    };
    let pinned: Vec<_> =
        blocks.entries.iter().filter(|entry| entry.block.via == Via::Pinned).map(Entry::range).collect();
    pinned.iter().for_each(|range| place(range.clone(), Region::Pinned, ""));
    let weights = mapped_weights(evidence);
    weights.iter().for_each(|(range, role)| place(range.clone(), Region::MappedWeights, role.label()));
    let named = sorted(&pinned.into_iter().chain(weights.into_iter().map(|(range, _)| range)).collect::<Vec<_>>());
    for mapping in &pages.mappings {
        if let Some((region, label)) = mapping.named_region() {
            let region = if label.starts_with("_probe.") { Region::Memwhy } else { region };
            gaps(mapping.range.clone(), &named).into_iter().for_each(|part| place(part, region, label));
        }
    }
    for (library, range) in zero_filled_data() {
        place(
            range,
            if library.name().starts_with("_probe.") { Region::Memwhy } else { Region::MappedFiles },
            library.name(),
        );
    }
    evidence.own_mappings.iter().for_each(|range| place(range.clone(), Region::Memwhy, ""));
    for entry in blocks.entries.iter().filter(|entry| matches!(entry.block.via, Via::Mmap | Via::Reservation)) {
        let (region, label) = classify(evidence, entry);
        // Parts of a reservation may have been mapped over by a driver, which makes its own system calls.
        for part in anonymous_parts(pages, entry.range()) {
            place(part, region, label);
        }
    }

    let heaps = allocator::survey(evidence, memory, &placed);
    let mut large_in_heaps = 0;
    let tracked = malloc_blocks(blocks).filter(|entry| entry.block.is_exact());
    let tracked = tracked.map(|entry| (entry.range(), classify(evidence, entry)));
    for (range, (region, label)) in tracked.chain(large_buffers_from_before(evidence)) {
        let resident = pages.resident_in(range.clone());
        tally.add(region, label, resident);
        if heaps.ranges.iter().any(|heap| heap.contains(&range.start)) {
            large_in_heaps += resident;
        } else {
            placed.push(range.start / PAGE * PAGE..range.end.next_multiple_of(PAGE));
        }
    }
    let in_heaps: u64 = heaps.ranges.iter().map(|heap| pages.resident_in(heap.clone())).sum();
    let rest = in_heaps.saturating_sub(large_in_heaps + heaps.unread);
    let in_use = heaps.other_in_use.map(|bytes| bytes.min(rest)..=(bytes + heaps.freed_meanwhile).min(rest));
    let small = share_out_small_blocks(evidence, in_use, &mut tally);
    if heaps.other_in_use.is_some() {
        tally.add(Region::AllocatorFree, "", rest.saturating_sub(small));
    }
    placed.extend(heaps.ranges);
    place_leftovers(pages, memory, &placed, &mut tally);
    Census { free_in_thread_arenas: heaps.free_in_thread_arenas, ..tally.into_census(pages.resident) }
}

/// A model's parameters and buffers that are read in place from a file. In a download cache its name is only a hash.
fn mapped_weights(evidence: &Evidence) -> Vec<(Range<usize>, Role)> {
    let is_in_file = |buffer: &&Buffer| {
        let region = evidence.pages.mapping_at(buffer.address).and_then(|mapping| mapping.named_region());
        buffer.device == Device::HOST && region.is_some_and(|(region, _)| region == Region::MappedFiles)
    };
    let weights = evidence.buffers.iter().filter(|buffer| matches!(buffer.role, Role::Parameters | Role::Buffers));
    weights.filter(is_in_file).map(|it| (it.address..it.address + it.length as usize, it.role)).collect()
}

fn malloc_blocks(blocks: &Blocks) -> impl Iterator<Item = &Entry> {
    blocks.entries.iter().filter(|entry| matches!(entry.block.via, Via::Malloc | Via::Aligned))
}

/// Where `import memwhy` started the tracking, the program may have had tensors and arrays already.
fn large_buffers_from_before<'a>(evidence: &Evidence<'a>) -> impl Iterator<Item = (Range<usize>, (Region, &'a str))> {
    let Evidence { pages, blocks, buffers, .. } = *evidence;
    let is_untracked = move |buffer: &&Buffer| {
        buffer.length >= LARGE as u64
            && is_private(pages, buffer)
            && blocks.containing(Device::HOST, buffer.address).is_none()
    };
    let untracked = buffers.iter().filter(is_untracked);
    untracked
        .filter_map(|buffer| Some((buffer.address..buffer.address + buffer.length as usize, classify_buffer(buffer)?)))
}

fn is_private(pages: &Pages, buffer: &Buffer) -> bool {
    buffer.device == Device::HOST
        && pages.mapping_at(buffer.address).is_some_and(|mapping| mapping.named_region().is_none())
}

fn anonymous_parts(pages: &Pages, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let first = pages.mappings.partition_point(|mapping| mapping.range.end <= range.start);
    let overlapping = pages.mappings[first..].iter().take_while(move |mapping| mapping.range.start < range.end);
    overlapping
        .filter(|mapping| mapping.named_region().is_none())
        .map(move |mapping| mapping.range.start.max(range.start)..mapping.range.end.min(range.end))
}

fn classify_buffer(buffer: &Buffer) -> Option<(Region, &'static str)> {
    match buffer.kind {
        BufferKind::Storage => Some((Region::Tensors, buffer.role.label())),
        BufferKind::Array => Some((Region::Arrays, "")),
        BufferKind::Attached => None,
    }
}

fn classify<'a>(evidence: &Evidence<'a>, entry: &Entry) -> (Region, &'a str) {
    let site = evidence.blocks.site(entry);
    entry.buffer.and_then(|index| classify_buffer(&evidence.buffers[index])).unwrap_or_else(|| match site.kind {
        SiteKind::Tensor => (Region::Tensors, site.role.unwrap_or(entry.block.role).label()),
        SiteKind::Array => (Region::Arrays, ""),
        SiteKind::Python => (Region::PythonObjects, ""),
        _ if site.library.starts_with("libcuda.so") => (Region::GpuDriver, site.library.as_str()),
        _ => (Region::NativeHeap, site.library.as_str()),
    })
}

/// The `.bss` of each library. Its pages beyond the file have no name in `/proc`.
fn zero_filled_data() -> Vec<(Library, Range<usize>)> {
    let (mut found, page) = (Vec::new(), rustix::param::page_size());
    libraries::for_each_loaded(|loaded| {
        for (header, range) in loaded.segments(libc::PT_LOAD) {
            let beyond_file =
                (range.start + header.p_filesz as usize).next_multiple_of(page)..range.end.next_multiple_of(page);
            found.extend((!beyond_file.is_empty()).then(|| (loaded.into(), beyond_file)));
        }
        ControlFlow::Continue(())
    });
    found
}

/// The allocator knows how much is in small blocks; the walk and the samples know whose they are. Returns the sum.
/// `total` is a range because the heaps are read after the pause, when a function that returns may free most of them.
fn share_out_small_blocks(evidence: &Evidence, total: Option<RangeInclusive<u64>>, tally: &mut Tally) -> u64 {
    let Evidence { pages, blocks, buffers, .. } = evidence;
    let in_heap = |buffer: &&Buffer| buffer.length < LARGE as u64 && is_private(pages, buffer);
    let mut counted = 0;
    for buffer in buffers.iter().filter(in_heap) {
        if let Some((region, label)) = classify_buffer(buffer) {
            let bytes = buffer.bytes.min(buffer.length.next_multiple_of(16) + 16);
            tally.add(region, label, bytes);
            counted += bytes;
        }
    }
    let is_counted = |entry: &Entry| entry.buffer.is_some_and(|index| classify_buffer(&buffers[index]).is_some());
    let sampled = || malloc_blocks(blocks).filter(|entry| !entry.block.is_exact() && !is_counted(entry));
    let weight = |entry: &Entry| {
        if blocks.site(entry).kind == SiteKind::Native { entry.padded_weight() } else { entry.block.weight }
    };
    let estimate: u64 = sampled().map(weight).sum();
    let room = total
        .map_or(estimate, |total| (counted + estimate).clamp(*total.start(), *total.end()).saturating_sub(counted));
    let scale = (room as f64 / estimate.max(1) as f64).min(1.0);
    for entry in sampled() {
        let (region, label) = classify(evidence, entry);
        tally.add(region, label, (weight(entry) as f64 * scale) as u64);
    }
    // A library's constructors run before its imports can be patched. The padding of Python's blocks ends up here too.
    tally.add(Region::NativeHeap, BEFORE_TRACKING, room.saturating_sub(estimate));
    counted + room
}

/// The parts of `range` that none of `taken` covers. `taken` is sorted by start.
fn gaps(range: Range<usize>, taken: &[Range<usize>]) -> Vec<Range<usize>> {
    let (mut gaps, mut at) = (Vec::new(), range.start);
    let first = taken.partition_point(|other| other.start < range.start).saturating_sub(1);
    for other in taken[first..].iter().take_while(|other| other.start < range.end) {
        gaps.extend((other.start > at).then_some(at..other.start));
        at = at.max(other.end);
    }
    gaps.extend((at < range.end).then_some(at..range.end));
    gaps
}

fn sorted(ranges: &[Range<usize>]) -> Vec<Range<usize>> {
    let mut ranges = ranges.to_vec();
    ranges.sort_unstable_by_key(|range| range.start);
    ranges
}

/// Threads' stacks, and Python's arenas and large blocks from before tracking.
fn place_leftovers(pages: &Pages, memory: &mut Checked, placed: &[Range<usize>], tally: &mut Tally) {
    let placed = sorted(placed);
    for (below, mapping) in pages.mappings.iter().zip(&pages.mappings[1..]).filter(|(_, mapping)| mapping.accessible) {
        for mut gap in gaps(mapping.range.clone(), &placed) {
            if gap.start == mapping.range.start && is_thread_stack(below, mapping) {
                tally.add(Region::Stacks, "", pages.resident_in(gap));
                continue;
            }
            let mut skipped = 0;
            while !gap.is_empty() {
                let is_resident = pages.is_likely_resident(gap.start);
                let found =
                    is_resident.then(|| recognise(memory, gap.start)).flatten().filter(|found| found.0 <= gap.len());
                let Some((length, region, label)) = found else {
                    // An arena's pools are aligned, and its last ones may be unused; beyond that there is no header to find.
                    skipped += PAGE;
                    gap.start = if skipped > pymalloc::ARENA { gap.end } else { gap.start + PAGE };
                    continue;
                };
                tally.add(region, label, pages.resident_in(gap.start..gap.start + length));
                (gap.start, skipped) = (gap.start + length, 0);
            }
        }
    }
}

/// The length and the kind of what begins at `address`, from its allocator's header.
fn recognise(memory: &mut Checked, address: usize) -> Option<(usize, Region, &'static str)> {
    let pool = pymalloc::pool_size(memory, address).map(|length| (length, Region::PythonObjects, ""));
    pool.or_else(|| glibc::mapped_chunk(memory, address).map(|length| (length, Region::NativeHeap, BEFORE_TRACKING)))
}
