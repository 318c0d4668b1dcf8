//! How far the built-in iterators have got. A running frame's stack may have stale slots, so every read is checked.

use memwhy_record::Position;
use pyo3::ffi;

use super::object::layout;
use super::offsets::{ITEM_COUNT, Offsets, RangeIterator, TYPE};
use crate::platform::checked::Checked;

/// A freed object has the address of the next free block, or zero, in place of its reference count.
const MOST_REFERENCES: usize = 1 << 12;

fn is_instance(memory: &mut Checked, object: usize, class: *const ffi::PyTypeObject) -> bool {
    memory.field(object, TYPE) == Some(class as usize)
}

/// The collector does not track these, so nothing else vouches for one on a stack.
pub fn is_live_range_iterator(memory: &mut Checked, object: usize) -> bool {
    let references = memory.word(object).map(|word| word & layout().at.reference_bits);
    references.is_some_and(|count| (1..MOST_REFERENCES).contains(&count))
        && is_instance(memory, object, &raw const ffi::PyRangeIter_Type)
}

/// For an iterator over a range, a list, a tuple or a dictionary.
pub fn position(memory: &mut Checked, iterator: usize) -> Option<Position> {
    position_by(&layout().at, memory, iterator)
}

pub(super) fn position_by(at: &Offsets, memory: &mut Checked, iterator: usize) -> Option<Position> {
    let class = memory.field(iterator, TYPE)? as *const ffi::PyTypeObject;
    let mut field = |offset| memory.field(iterator, offset).map(|word| word as i64);
    let of_dictionaries =
        [&raw const ffi::PyDictIterKey_Type, &raw const ffi::PyDictIterValue_Type, &raw const ffi::PyDictIterItem_Type];
    let (taken, left) =
        if class == &raw const ffi::PyRangeIter_Type && matches!(at.range_iterator, RangeIterator::CountingDown) {
            // It keeps only the next value and what is left, so it is taken to have begun at zero.
            (field(16)?.checked_div(field(24)?)?.max(0), field(32)?)
        } else if class == &raw const ffi::PyRangeIter_Type {
            (field(16)?, field(40)?.checked_sub(field(16)?)?)
        } else if class == &raw const ffi::PyListIter_Type || class == &raw const ffi::PyTupleIter_Type {
            let (taken, sequence) = (field(16)?, field(24)? as usize);
            (taken, (memory.field(sequence, ITEM_COUNT)? as i64).checked_sub(taken)?)
        } else if of_dictionaries.contains(&class) {
            (field(24)?.checked_sub(field(48)?)?, field(48)?)
        } else {
            return None;
        };
    let taken = taken.try_into().ok()?;
    Some(Position { taken, left: Some(left.try_into().ok()?), iterations: Some(taken) })
}

/// The next number that an `enumerate` will give.
pub fn enumerated(memory: &mut Checked, iterator: usize) -> Option<u64> {
    is_instance(memory, iterator, &raw const ffi::PyEnum_Type)
        .then(|| (memory.field(iterator, 16)? as i64).try_into().ok())?
}

/// For a list or a tuple.
pub fn length(memory: &mut Checked, sequence: usize) -> Option<u64> {
    let classes = [&raw const ffi::PyList_Type, &raw const ffi::PyTuple_Type];
    classes
        .into_iter()
        .any(|class| is_instance(memory, sequence, class))
        .then(|| memory.field(sequence, ITEM_COUNT))?
        .map(|count| count as u64)
}
