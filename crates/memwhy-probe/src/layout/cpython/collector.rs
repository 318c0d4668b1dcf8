//! The garbage collector's lists, which hold every object that it tracks, frozen ones too.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use memwhy_graph::{AddressSet, Numbering, checkpoint};
use pyo3::prelude::*;
use pyo3::types::PyList;

use super::object::Object;
use super::{LAYOUT, read};
use crate::platform::checked::Checked;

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

/// `visit` must not create or free a tracked object.
pub fn for_each_tracked<'py>(py: Python<'py>, mut visit: impl FnMut(Object<'py>)) {
    for &head in LAYOUT.get().iter().flat_map(|layout| &layout.collector_lists) {
        // SAFETY: the lists are circular, and whole whenever the GIL can change hands.
        unsafe {
            let mut links = read::<usize>(head, 0) & !FLAGS;
            while links != head {
                visit(Object::at(py, links + LINKS));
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

    pub fn gather(py: Python<'py>) -> Self {
        let (mut set, mut unaligned, mut count) = (AddressSet::default(), Vec::new(), 0);
        for_each_tracked(py, |object| {
            if !set.insert(object.address()) {
                unaligned.push(object);
            }
            count += 1;
            checkpoint(count);
        });
        Self { py, numbering: Arc::new(set.number()), unaligned }
    }

    pub fn numbering(&self) -> Arc<Numbering> {
        Arc::clone(&self.numbering)
    }

    /// Gives the objects in the order of their numbers, some thousands at a time.
    pub fn for_each_run(&self, mut visit: impl FnMut(&[Object<'py>])) {
        let mut objects = Vec::new();
        self.numbering.for_each_run(|run| {
            objects.clear();
            // SAFETY: each address is that of an object that was alive in this same pause.
            objects.extend(run.iter().map(|&address| unsafe { Object::at(self.py, address) }));
            visit(&objects);
        });
    }
}

static TURNED_OFF_BY_PROBE: AtomicBool = AtomicBool::new(false);

/// An object that `action` makes, however briefly, must not set off a collection. `action` must keep the GIL throughout.
pub fn without_collector<R>(py: Python, action: impl FnOnce() -> R) -> R {
    struct Restore<'py>(Python<'py>);
    impl Drop for Restore<'_> {
        fn drop(&mut self) {
            restore_collector(self.0);
        }
    }
    // SAFETY: the GIL is held.
    TURNED_OFF_BY_PROBE.store(unsafe { pyo3::ffi::PyGC_Disable() } != 0, Relaxed);
    let _restore = Restore(py);
    action()
}

/// Also for a thread that will never return from [`without_collector`].
pub fn restore_collector(_: Python) {
    // SAFETY: the GIL is held.
    TURNED_OFF_BY_PROBE.swap(false, Relaxed).then(|| unsafe { pyo3::ffi::PyGC_Enable() });
}
