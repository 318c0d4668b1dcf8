//! Gives an array the memory that it shows, where a library made that in an allocator of its own and no object has it yet.
//!
//! The columns of `read_parquet()` are such arrays: their base is a capsule, which tells nothing of what it keeps.

use std::collections::BTreeMap;

use memwhy_graph::checkpoint;
use memwhy_record::{Device, Role, SiteKind};

use crate::layout::cpython::Shape;
use crate::look::blocks::Blocks;
use crate::look::heap::{Buffer, BufferKind, Form, Heap, View};
use crate::tracking::Via;

pub fn attach_borrowed_data(heap: &mut Heap, blocks: &Blocks) {
    let is_array = |node| heap.kind(node).form == Form::Python(Shape::Array);
    let is_measured = |base| is_array(base) || heap.kind(base).lineage.iter().any(|it| it.starts_with("pyarrow."));
    let is_in_arena = |address| {
        let entry = blocks.containing(Device::HOST, address).map(|at| &blocks.entries[at]);
        entry.is_some_and(|it| {
            matches!(it.block.via, Via::Mmap | Via::Reservation) && blocks.site(it).kind == SiteKind::Native
        })
    };
    let is_borrowed = |view: &&View| {
        checkpoint(view.node as usize);
        is_array(view.node)
            && view.bytes > 0
            && is_in_arena(view.address)
            && !heap.graph.edges(view.node).iter().any(|edge| is_measured(edge.target))
    };
    let borrowed: Vec<&View> = heap.views.iter().filter(is_borrowed).collect();
    if borrowed.is_empty() {
        return;
    }
    let in_arenas = heap.buffers.iter().filter(|it| it.device == Device::HOST && is_in_arena(it.address));
    let mut ends: BTreeMap<usize, usize> = in_arenas.map(|it| (it.address, it.address + it.length as usize)).collect();
    for &View { node, address, bytes } in borrowed {
        let end = address.saturating_add(bytes as usize);
        if ends.range(..end).next_back().is_none_or(|(_, &taken_until)| taken_until <= address) {
            ends.insert(address, end);
            let (kind, device, role) = (BufferKind::Attached, Device::HOST, Role::Other);
            heap.buffers.push(Buffer { node, kind, device, address, length: bytes, bytes, role });
        }
    }
}
