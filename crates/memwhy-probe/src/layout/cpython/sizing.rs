//! How many bytes an instance has beyond the fixed part of its type.

use pyo3::ffi;

use super::object::layout;
use super::offsets::{ITEM_COUNT, LIST_CAPACITY, STRING_STATE, TYPE};
use super::{Shape, read};

/// Chosen once for a class, since it is used for every reference to a number or a string.
#[derive(Clone, Copy)]
pub(super) enum Sizing {
    /// So many bytes for each item, of which the word at `count_at` has the count.
    Counted {
        count_at: usize,
        shift: u32,
        each: usize,
    },
    Text,
    /// The built-in's own `__sizeof__`, never an override of the user's.
    Method(ffi::PyCFunction),
}

impl Sizing {
    /// Also gives the bytes to add.
    pub fn choose(shape: Shape, basic_size: usize, each: usize, size_of: Option<ffi::PyCFunction>) -> (Self, usize) {
        let counted = |count_at, shift, each| (Self::Counted { count_at, shift, each }, basic_size);
        match (shape, size_of) {
            (_, Some(size_of)) => (Self::Method(size_of), 0),
            (Shape::Str, _) => (Self::Text, layout().at.ascii_text),
            (Shape::List, _) => counted(LIST_CAPACITY, 0, 8),
            (Shape::Int, _) => counted(ITEM_COUNT, layout().at.int_tag_bits, each),
            (Shape::Bytes | Shape::Tuple, _) => counted(ITEM_COUNT, 0, each),
            // Every object has this word, so a fixed size needs no branch of its own.
            _ => counted(TYPE, 0, 0),
        }
    }

    /// # Safety
    /// `object` must be a live instance of the class that this was chosen for.
    #[inline(always)]
    pub unsafe fn measure(self, object: usize) -> usize {
        // SAFETY: the shape proves each layout.
        unsafe {
            match self {
                Self::Counted { count_at, shift, each } => {
                    each * (read::<isize>(object, count_at).unsigned_abs() >> shift)
                }
                Self::Text => {
                    (read::<usize>(object, ITEM_COUNT) + 1) * usize::from(read::<u8>(object, STRING_STATE) >> 2 & 7)
                }
                Self::Method(size_of) => ask(size_of, object),
            }
        }
    }
}

/// # Safety
/// `object` must be a live instance of the type that has this method.
#[inline(never)]
unsafe fn ask(size_of: ffi::PyCFunction, object: usize) -> usize {
    // SAFETY: `__sizeof__` of these types runs no Python code. That of `BytesIO` makes a tracked object for a moment,
    // which is why the collector is off during a walk.
    unsafe {
        let result = size_of(object as _, std::ptr::null_mut());
        let size = if result.is_null() { -1 } else { ffi::PyLong_AsSsize_t(result) };
        ffi::Py_DecRef(result);
        if size < 0 {
            ffi::PyErr_Clear();
        }
        size.max(0) as usize
    }
}
