//! Gives extension objects the native blocks that they point to, such as an image's pixels or a figure's canvas.
//!
//! Nothing describes these objects, so this is a guess in the manner of a conservative collector: a block belongs to
//! an object if a short chain of pointers leads from the object to the block's first byte.

use memwhy_record::{Device, Phase, Role, SiteKind};
use memwhy_system::pages::Pages;
use rustc_hash::FxHashSet;

use crate::layout::cpython::Shape;
use crate::layout::glibc;
use crate::look::blocks::Blocks;
use crate::look::heap::{Buffer, BufferKind, Form, Heap};
use crate::platform::checked::Checked;

const WORTH_SEARCHING: u64 = 16 << 20;
const LONGEST_CHAIN: usize = 3;
const BYTES_SEARCHED: usize = 256;
const MOST_STRUCTURES: usize = 200_000;

pub fn attach_native_blocks(heap: &mut Heap, blocks: &Blocks, pages: &Pages, memory: &mut Checked) {
    // PyTorch's own objects are walked properly, and what an import allocates belongs to no object.
    let is_candidate = |index: usize| {
        let (entry, site) = (&blocks.entries[index], blocks.site(&blocks.entries[index]));
        let from_torch = memwhy_record::is_pytorch_library(&site.library);
        site.kind == SiteKind::Native
            && site.device == Device::HOST
            && site.phase != Phase::Import
            && !from_torch
            && entry.block.size >= 1024
    };
    let candidates = (0..blocks.entries.len()).filter(|&index| is_candidate(index));
    if candidates.map(|index| blocks.entries[index].block.weight).sum::<u64>() < WORTH_SEARCHING {
        return;
    }
    let mut seen: FxHashSet<usize> = heap.buffers.iter().map(|buffer| buffer.address).collect();
    let most = seen.len() + MOST_STRUCTURES;
    for node in heap.graph.nodes() {
        let kind = heap.kind(node);
        if kind.form != Form::Python(Shape::Opaque) {
            continue;
        }
        let object = heap.addresses.of(node);
        let mut waiting = vec![(object + 16..object + kind.basic_size.min(BYTES_SEARCHED), 1)];
        while let Some((fields, depth)) = waiting.pop().filter(|_| seen.len() < most) {
            for at in fields.step_by(8) {
                let Some(pointer) = memory.word(at).filter(|&pointer| pointer > 1 << 16 && pointer.is_multiple_of(16))
                else {
                    continue;
                };
                if !is_plain(pages, pointer) || !seen.insert(pointer) {
                    continue;
                }
                if let Some(block) = blocks
                    .starting_at(pointer)
                    .filter(|&index| is_candidate(index))
                    .map(|index| blocks.entries[index].block)
                {
                    let (kind, length) = (BufferKind::Attached, block.size);
                    heap.buffers.push(Buffer {
                        node,
                        kind,
                        device: Device::HOST,
                        address: pointer,
                        length,
                        bytes: length,
                        role: Role::Other,
                    });
                }
                if let Some(size) = structure_size(memory, pointer).filter(|_| depth < LONGEST_CHAIN) {
                    waiting.push((pointer..pointer + size.min(BYTES_SEARCHED), depth + 1));
                }
            }
        }
    }
}

/// Reading a driver's mapping could move memory off a GPU.
pub(super) fn is_plain(pages: &Pages, address: usize) -> bool {
    pages.mapping_at(address).is_some_and(|mapping| mapping.accessible && mapping.named_region().is_none())
}

/// How far to search behind a pointer: not into a neighbour, where glibc's header tells.
pub(super) fn structure_size(memory: &mut Checked, pointer: usize) -> Option<usize> {
    if crate::platform::real::allocator().is_some_and(|allocator| allocator.is_glibc) {
        glibc::chunk_size(memory, pointer).filter(|&size| size < 1 << 20).map(|size| size - 8)
    } else {
        memory.word(pointer).map(|_| 96)
    }
}
