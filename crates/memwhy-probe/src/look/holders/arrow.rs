//! Gives pyarrow's tables and arrays the buffers behind them. Arrow has an allocator of its own, so no hook sees those.
//!
//! The search follows only `shared_ptr`s and vectors of them, since any other word may be stale, and knows a buffer by its class.
//! One that several objects share goes to the first.

use std::ops::Range;

use memwhy_graph::checkpoint;
use memwhy_record::{Device, Role};
use memwhy_system::pages::Pages;
use rustc_hash::FxHashSet;

use super::attached::{is_plain, structure_size};
use crate::layout::rtti::{Family, Rtti};
use crate::look::heap::{Buffer, BufferKind, Heap};
use crate::platform::checked::Checked;

const HAS_DATA: [&str; 6] = ["Table", "RecordBatch", "ChunkedArray", "Array", "Tensor", "Buffer"];
const MOST_STRUCTURES: usize = 500_000;
const ELEMENTS_CHECKED: usize = 8;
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
    let mut search = Search { pages, memory, rtti: Rtti::of_loaded_libraries(), seen: FxHashSet::default() };
    // An array that Python still reaches has its holder already.
    let mut known: FxHashSet<usize> = heap.buffers.iter().map(|buffer| buffer.address).collect();
    for node in heap.graph.nodes().filter(|&node| wanted[heap.kind_of[node as usize] as usize]) {
        let object = heap.addresses.of(node);
        let (kind, device, role) = (BufferKind::Attached, Device::HOST, Role::Other);
        let found = search.buffers_from(object + 16..object + heap.kind(node).basic_size);
        heap.buffers.extend(
            found.into_iter().filter(|&(address, _)| known.insert(address)).map(|(address, length)| Buffer {
                node,
                kind,
                device,
                address,
                length,
                bytes: length,
                role,
            }),
        );
    }
}

struct Search<'a> {
    pages: &'a Pages,
    memory: &'a mut Checked,
    rtti: Rtti,
    seen: FxHashSet<usize>,
}

impl Search<'_> {
    fn buffers_from(&mut self, fields: Range<usize>) -> Vec<(usize, u64)> {
        let (mut waiting, mut found) = (vec![fields], Vec::new());
        while let Some(fields) = waiting.pop().filter(|_| self.seen.len() < MOST_STRUCTURES) {
            checkpoint(self.seen.len());
            for at in fields.clone().step_by(8) {
                let words = [0, 8, 16]
                    .map(|offset| self.memory.word(at + offset).filter(|_| at + offset < fields.end).unwrap_or(0));
                let Some(target) = self.shared_object(words).or_else(|| self.elements(words)) else { continue };
                if !self.seen.insert(target.start) {
                    continue;
                } else if self.rtti.family_at(self.memory, target.start) == Some(Family::ArrowBuffer) {
                    found.extend(data_of(self.memory, self.pages, target.start));
                } else {
                    waiting.push(target);
                }
            }
        }
        found
    }

    /// A `shared_ptr` is the object's address and that of its counts, whose class tells.
    fn shared_object(&mut self, [object, counts, _]: [usize; 3]) -> Option<Range<usize>> {
        [object, counts].iter().all(|&address| is_plain(self.pages, address)).then_some(())?;
        let class = self.rtti.class_at(self.memory, counts)?;
        self.rtti.classes[class].name.contains("_Sp_counted").then_some(())?;
        // `make_shared` puts the object behind its counts.
        let block = if object == counts + 16 { counts } else { object };
        Some(object..block + structure_size(self.memory, block)?)
    }

    /// A `vector` of `shared_ptr`s is where they begin, where they end, and where its room ends.
    fn elements(&mut self, [begin, end, room]: [usize; 3]) -> Option<Range<usize>> {
        let is_vector = begin < end
            && end <= room
            && room - begin < 1 << 20
            && (end - begin).is_multiple_of(16)
            && is_plain(self.pages, begin);
        is_vector.then_some(())?;
        // Any three rising addresses look so, and what lies between them would lead all over the heap.
        let mut pointers = (begin..end).step_by(16).take(ELEMENTS_CHECKED);
        let is_shared_or_null = |at: usize| match [0, 8].map(|offset| self.memory.field(at, offset)) {
            [Some(0), Some(0)] => true,
            [Some(object), Some(counts)] => self.shared_object([object, counts, 0]).is_some(),
            _ => false,
        };
        pointers.all(is_shared_or_null).then_some(begin..end)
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
