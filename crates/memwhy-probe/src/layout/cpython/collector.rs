//! The garbage collector's lists, which hold every object that it tracks, frozen ones too.

use pyo3::prelude::*;
use pyo3::types::PyList;

use rustc_hash::FxHashMap;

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

/// Objects begin at multiples of this, but for a few that an extension has placed itself.
const GRAIN: usize = 16;
const REGION: usize = 1 << 20;
const CELLS_PER_REGION: usize = REGION / GRAIN / 32;

#[derive(Clone, Copy, Default)]
struct Cell {
    /// A bit for each grain at which an object begins.
    starts: u32,
    objects_before: u32,
}

/// The tracked objects, numbered in the order of their addresses. That costs about a byte each, where a hash table
/// would cost ten and a cache miss; and going through them in that order reads memory from one end to the other.
pub struct Tracked<'py> {
    py: Python<'py>,
    /// The first cell of each region that has an object.
    regions: FxHashMap<usize, usize>,
    cells: Vec<Cell>,
    count: usize,
    /// Those that have no number here.
    pub unaligned: Vec<Object<'py>>,
}

impl<'py> Tracked<'py> {
    pub fn none(py: Python<'py>) -> Self {
        Self { py, regions: FxHashMap::default(), cells: Vec::new(), count: 0, unaligned: Vec::new() }
    }

    /// `None` once `may_grow` says no.
    pub fn gather(py: Python<'py>, may_grow: impl Fn() -> bool) -> Option<Self> {
        let mut this = Self::none(py);
        let (mut latest, mut is_whole) = ((usize::MAX, 0), true);
        for_each_tracked(py, |object| {
            let address = object.address();
            if !address.is_multiple_of(GRAIN) {
                this.unaligned.push(object);
                return true;
            }
            if latest.0 != address / REGION {
                latest = (address / REGION, *this.regions.entry(address / REGION).or_insert(this.cells.len()));
                if latest.1 == this.cells.len() {
                    this.cells.resize(latest.1 + CELLS_PER_REGION, Cell::default());
                    is_whole = may_grow();
                }
            }
            let grain = address % REGION / GRAIN;
            this.cells[latest.1 + grain / 32].starts |= 1 << (grain % 32);
            is_whole
        });
        for (_, first) in this.sorted_regions() {
            for cell in &mut this.cells[first..][..CELLS_PER_REGION] {
                cell.objects_before = this.count as u32;
                this.count += cell.starts.count_ones() as usize;
            }
        }
        is_whole.then_some(this)
    }

    fn sorted_regions(&self) -> Vec<(usize, usize)> {
        let mut regions: Vec<_> = self.regions.iter().map(|(&region, &first)| (region, first)).collect();
        regions.sort_unstable();
        regions
    }

    pub fn count(&self) -> usize {
        self.count
    }

    #[inline]
    pub fn number_of(&self, address: usize) -> Option<u32> {
        let grain = address % REGION / GRAIN;
        let (cell, bit) = (self.cells[self.regions.get(&(address / REGION))? + grain / 32], 1 << (grain % 32));
        (cell.starts & bit != 0 && address.is_multiple_of(GRAIN))
            .then(|| cell.objects_before + (cell.starts & (bit - 1)).count_ones())
    }

    /// In the order of their numbers.
    pub fn objects(&self) -> impl Iterator<Item = Object<'py>> {
        let cells = self.sorted_regions().into_iter().flat_map(|(region, first)| {
            (region * REGION..).step_by(32 * GRAIN).zip(&self.cells[first..][..CELLS_PER_REGION])
        });
        let py = self.py;
        cells.flat_map(move |(base, cell)| {
            let remaining = std::iter::successors(Some(cell.starts), |bits| Some(bits & bits.wrapping_sub(1)));
            let grains = remaining.take_while(|&bits| bits != 0).map(|bits| bits.trailing_zeros() as usize);
            // SAFETY: each bit was set for an object that was alive in this same pause.
            grains.map(move |grain| unsafe { Object::at(py, base + grain * GRAIN) })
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
