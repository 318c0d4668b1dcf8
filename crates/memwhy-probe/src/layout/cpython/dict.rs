//! A dictionary's table, read in place. Most of a heap's references are in one, and the public calls take several times
//! as long. They are still used before 3.11, for a table that a class shares, and if the self-check fails.

use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::object::Object;
use super::read;
use crate::platform::checked::Checked;

const KEYS: usize = 32;
const SHARED_VALUES: usize = 40;
const FORM: usize = 8;
const ENTRY_COUNT: usize = 24;
const HEADER: usize = 32;

#[derive(Clone, Copy)]
pub struct Table {
    first_key: usize,
    stride: usize,
    /// Deleted entries included.
    length: usize,
    pub bytes: usize,
}

impl Table {
    #[inline]
    fn parse(dict: usize, mut word: impl FnMut(usize, usize) -> Option<usize>) -> Option<Self> {
        word(dict, SHARED_VALUES).filter(|&values| values == 0)?;
        let keys = word(dict, KEYS)?;
        let [log_slots, log_index_bytes, kind, ..] = word(keys, FORM)?.to_le_bytes();
        // Where not all keys are strings, an entry begins with the hash.
        let stride = if kind == 0 { 24 } else { 16 };
        let before_entries = HEADER + (1 << (log_index_bytes % 48));
        // All empty dictionaries share one table.
        let is_own = word(keys, 0)? == 1;
        Some(Self {
            first_key: keys.wrapping_add(before_entries + stride - 16),
            stride,
            length: word(keys, ENTRY_COUNT)?,
            bytes: usize::from(is_own) * (before_entries + (2 << (log_slots % 48)) / 3 * stride),
        })
    }

    /// # Safety
    /// `dict` must be a live dictionary, and [`is_as_expected`] must have said yes.
    #[inline]
    pub(super) unsafe fn of(dict: usize) -> Option<Self> {
        // SAFETY: the caller's promise.
        Self::parse(dict, |base, offset| Some(unsafe { read(base, offset) }))
    }

    pub fn length(self) -> usize {
        self.length
    }

    /// The key and the value. `None` past the end and for a deleted entry.
    #[inline]
    pub fn entry(self, py: Python<'_>, index: usize) -> Option<[Object<'_>; 2]> {
        // SAFETY: tables leave this module only through `of`. A dictionary keeps its entries' objects alive.
        unsafe {
            let [key, value] =
                (index < self.length).then(|| read::<[usize; 2]>(self.first_key, index * self.stride))?;
            Some([Object::maybe_at(py, key)?, Object::maybe_at(py, value)?])
        }
    }
}

/// Tries a small table of strings, and a large one of other keys with a gap in it.
pub(super) fn is_as_expected(py: Python, memory: &mut Checked) -> bool {
    let mut agrees = |dict: &Bound<PyDict>| {
        let table = Table::parse(dict.as_ptr() as usize, |base, offset| memory.field(base, offset))?;
        let size_of = |dict: &Bound<PyDict>| dict.call_method0("__sizeof__").ok()?.extract::<usize>().ok();
        let is_same_size = size_of(dict)? == size_of(&PyDict::new(py))? + table.bytes;
        let entries = (0..table.length.min(1000)).filter_map(|index| {
            let at = table.first_key.wrapping_add(index * table.stride);
            Some([memory.word(at)?, memory.field(at, 8).filter(|&value| value != 0)?])
        });
        let expected = dict.iter().map(|(key, value)| [key.as_ptr() as usize, value.as_ptr() as usize]);
        Some(is_same_size && entries.eq(expected))
    };
    let samples = || -> PyResult<_> {
        let (small, large) = (PyDict::new(py), PyDict::new(py));
        small.set_item("key", 0.5)?;
        (0..200).try_for_each(|number| large.set_item(number, -number))?;
        large.del_item(3)?;
        Ok([small, large])
    };
    samples().is_ok_and(|samples| samples.iter().all(|dict| agrees(dict) == Some(true)))
}
