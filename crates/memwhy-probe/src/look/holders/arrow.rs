//! Gives pyarrow's tables and arrays the buffers behind them. Arrow has an allocator of its own, so no hook sees those.
//!
//! The search follows pointers through small C++ structures, as `attached.rs` does, and knows a buffer by its class.
//! One that several objects share goes to the first.

use memwhy_graph::checkpoint;
use memwhy_record::{Device, Role};
use memwhy_system::pages::Pages;
use rustc_hash::FxHashSet;

use super::attached::{is_plain, structure_size};
use crate::layout::rtti::{Family, Rtti};
use crate::look::heap::{Buffer, BufferKind, Heap};
use crate::platform::checked::Checked;

const HAS_DATA: [&str; 5] = ["Table", "RecordBatch", "ChunkedArray", "Array", "Buffer"];
/// From a table through a column, a chunk and nested lists to a buffer, with a vector between each two.
const LONGEST_CHAIN: usize = 16;
const MOST_STRUCTURES: usize = 500_000;
/// In `arrow::Buffer`, after the vtable and two flags.
const DATA: usize = 16;
const SIZE: usize = 24;
const CAPACITY: usize = 32;

pub fn attach_arrow_buffers(heap: &mut Heap, pages: &Pages, memory: &mut Checked) {
    let has_data = |class: &String| class.strip_prefix("pyarrow.lib.").is_some_and(|name| HAS_DATA.contains(&name));
    let wanted: Vec<bool> = heap.kinds.iter().map(|kind| kind.lineage.iter().any(has_data)).collect();
    if !wanted.contains(&true) {
        return;
    }
    let (mut rtti, mut seen) = (Rtti::of_loaded_libraries(), FxHashSet::default());
    for node in heap.graph.nodes().filter(|&node| wanted[heap.kind_of[node as usize] as usize]) {
        let object = heap.addresses.of(node);
        let mut waiting = vec![(object + 16..object + heap.kind(node).basic_size, 1)];
        while let Some((fields, depth)) = waiting.pop().filter(|_| seen.len() < MOST_STRUCTURES) {
            checkpoint(seen.len());
            for at in fields.step_by(8) {
                // A Python object, such as a cached schema, has a node of its own.
                let is_native = |&pointer: &usize| {
                    pointer.is_multiple_of(16) && is_plain(pages, pointer) && heap.addresses.node_at(pointer).is_none()
                };
                let Some(pointer) = memory.word(at).filter(is_native).filter(|&pointer| seen.insert(pointer)) else {
                    continue;
                };
                if rtti.family_at(memory, pointer) == Some(Family::ArrowBuffer) {
                    let (kind, device, role) = (BufferKind::Attached, Device::HOST, Role::Other);
                    let data = data_of(memory, pages, pointer);
                    let buffer =
                        |(address, length)| Buffer { node, kind, device, address, length, bytes: length, role };
                    heap.buffers.extend(data.map(buffer));
                } else if let Some(size) = structure_size(memory, pointer).filter(|_| depth < LONGEST_CHAIN) {
                    waiting.push((pointer..pointer + size, depth + 1));
                }
            }
        }
    }
}

/// `None` unless the fields look as they should, which they would not under another layout.
fn data_of(memory: &mut Checked, pages: &Pages, buffer: usize) -> Option<(usize, u64)> {
    let [data, size, capacity] = [DATA, SIZE, CAPACITY].map(|offset| memory.field(buffer, offset));
    let (data, capacity) = (data?, capacity?);
    let is_sound =
        size? <= capacity && is_plain(pages, data) && is_plain(pages, data.checked_add(capacity.checked_sub(1)?)?);
    is_sound.then_some((data, capacity as u64))
}
