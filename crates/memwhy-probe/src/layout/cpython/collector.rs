//! The garbage collector's lists, which hold every object that it tracks, frozen ones too.

use std::sync::Arc;

use memwhy_graph::{AddressSet, Numbering};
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
fn for_each_tracked<'py>(py: Python<'py>, mut visit: impl FnMut(Object<'py>) -> bool) {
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

/// The objects that the collector tracks.
pub struct Tracked<'py> {
    py: Python<'py>,
    numbering: Arc<Numbering>,
    /// The few that an extension has placed itself, which have no number.
    pub unaligned: Vec<Object<'py>>,
}

impl<'py> Tracked<'py> {
    pub fn none(py: Python<'py>) -> Self {
        Self { py, numbering: Arc::default(), unaligned: Vec::new() }
    }

    /// `None` once `may_grow` says no.
    pub fn gather(py: Python<'py>, may_grow: impl Fn() -> bool) -> Option<Self> {
        let (mut set, mut unaligned, mut is_whole) = (AddressSet::default(), Vec::new(), true);
        for_each_tracked(py, |object| {
            if !set.insert(object.address()) {
                unaligned.push(object);
            }
            is_whole = may_grow();
            is_whole
        });
        is_whole.then(|| Self { py, numbering: Arc::new(set.number()), unaligned })
    }

    pub fn numbering(&self) -> Arc<Numbering> {
        Arc::clone(&self.numbering)
    }

    /// Gives the objects in the order of their numbers, some thousands at a time, until `visit` fails.
    pub fn try_for_each_run<E>(&self, mut visit: impl FnMut(&[Object<'py>]) -> Result<(), E>) -> Result<(), E> {
        let mut objects = Vec::new();
        self.numbering.try_for_each_run(|run| {
            objects.clear();
            // SAFETY: each address is that of an object that was alive in this same pause.
            objects.extend(run.iter().map(|&address| unsafe { Object::at(self.py, address) }));
            visit(&objects)
        })
    }
}

/// An object that `action` makes, however briefly, must not set off a collection. `action` must keep the GIL throughout.
pub fn without_collector<R>(_: Python, action: impl FnOnce() -> R) -> R {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the GIL is still held.
            self.0.then(|| unsafe { pyo3::ffi::PyGC_Enable() });
        }
    }
    // SAFETY: the GIL is held.
    let _restore = Restore(unsafe { pyo3::ffi::PyGC_Disable() } != 0);
    action()
}
