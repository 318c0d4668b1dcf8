//! The garbage collector's lists, which hold every object that it tracks, frozen ones too.

use pyo3::prelude::*;
use pyo3::types::PyList;

use super::object::Object;
use super::{LAYOUT, read};
use crate::checked::Checked;

/// An object's links sit just before it.
const LINKS: usize = 16;
const GENERATION: usize = 24;
const FLAGS: usize = 3;

/// Finds the heads of the lists. A new object is the last of the youngest, so its successor is that list's head; the
/// other generations follow, and the frozen one comes last, in most versions after a pointer to the first.
pub(super) fn find_lists(py: Python, memory: &mut Checked) -> Option<Vec<usize>> {
    let newest = PyList::empty(py);
    let first = memory.word(newest.as_ptr() as usize - LINKS)? & !FLAGS;
    let after_last = first + 3 * GENERATION;
    let frozen = if memory.word(after_last)? == first { after_last + 8 } else { after_last };
    let heads = vec![first, first + GENERATION, first + 2 * GENERATION, frozen];
    let mut is_head = |head: usize| {
        let (next, previous) = (memory.word(head)? & !FLAGS, memory.field(head, 8)? & !FLAGS);
        Some(memory.field(next, 8)? & !FLAGS == head && memory.word(previous)? & !FLAGS == head)
    };
    heads.iter().all(|&head| is_head(head) == Some(true)).then_some(heads)
}

/// Stops early if `visit` returns false. `visit` must not create or free a tracked object.
pub fn for_each_tracked<'py>(py: Python<'py>, mut visit: impl FnMut(Object<'py>) -> bool) {
    for &head in LAYOUT.get().iter().flat_map(|layout| &layout.collector_lists) {
        // SAFETY: the lists are circular, and whole whenever the GIL can change hands.
        unsafe {
            let mut links = read::<usize>(head, 0) & !FLAGS;
            while links != head {
                if !visit(Object::at(py, links + LINKS)) {
                    return;
                }
                links = read::<usize>(links, 0) & !FLAGS;
            }
        }
    }
}
