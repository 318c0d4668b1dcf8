//! CPython 3.10 to 3.14, 64-bit, with the GIL.
//!
//! Reading the interpreter's structures directly changes no reference count and creates no object. The public calls
//! do both: `f_locals` and frame objects keep tensors alive, and `gc.get_objects()` dirties a forked worker's pages.
#![allow(unsafe_code)]

pub mod class;
mod collector;
mod dict;
pub mod frames;
pub mod iterators;
pub mod object;
mod self_check;
mod shape;
mod sizing;
mod traversal;

use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
use std::ffi::c_int;
use std::sync::OnceLock;

pub use collector::{Tracked, without_collector};
pub use self_check::adopt_layout;
pub use shape::Shape;

/// The offsets that differ between minor versions, taken from each version's headers.
#[derive(Clone, Copy)]
struct Offsets {
    minor: u8,
    thread_frame: usize,
    /// The current frame's place in `_PyCFrame`, in versions where the thread points to one of those.
    cframe_frame: Option<usize>,
    frame_code: usize,
    frame_previous: usize,
    frame_instruction: usize,
    frame_owner: Option<usize>,
    frame_globals: usize,
    frame_locals: usize,
    generator_frame: usize,
    code_file: usize,
    code_name: usize,
    code_first_line: usize,
    code_stack_size: usize,
    /// The tuples that name the local slots, in the order of the slots.
    code_local_names: &'static [usize],
    code_instructions: usize,
    type_shared_keys: usize,
    /// The first of `args`, `__traceback__`, `__context__` and `__cause__` is at 24; the rest begin here.
    exception_traceback: usize,
    ascii_text: usize,
    wide_text: usize,
}

const PYTHON_3_10: Offsets = Offsets {
    minor: 10,
    thread_frame: 24,
    cframe_frame: None,
    frame_code: 32,
    frame_previous: 24,
    frame_instruction: 96,
    frame_owner: None,
    frame_globals: 48,
    frame_locals: 352,
    generator_frame: 16,
    code_file: 104,
    code_name: 112,
    code_first_line: 40,
    code_stack_size: 32,
    code_local_names: &[72, 88, 80],
    code_instructions: 0,
    type_shared_keys: 872,
    exception_traceback: 32,
    ascii_text: 48,
    wide_text: 72,
};
const PYTHON_3_11: Offsets = Offsets {
    minor: 11,
    thread_frame: 56,
    cframe_frame: Some(8),
    frame_previous: 48,
    frame_instruction: 56,
    frame_owner: Some(69),
    frame_globals: 8,
    frame_locals: 72,
    generator_frame: 80,
    code_file: 112,
    code_name: 120,
    code_first_line: 72,
    code_stack_size: 68,
    code_local_names: &[96],
    code_instructions: 184,
    exception_traceback: 40,
    ..PYTHON_3_10
};
const PYTHON_3_12: Offsets = Offsets {
    minor: 12,
    cframe_frame: Some(0),
    frame_code: 0,
    frame_previous: 8,
    frame_owner: Some(70),
    frame_globals: 24,
    generator_frame: 72,
    code_first_line: 68,
    code_stack_size: 64,
    code_instructions: 192,
    type_shared_keys: 880,
    ascii_text: 40,
    wide_text: 56,
    ..PYTHON_3_11
};
const PYTHON_3_13: Offsets =
    Offsets { minor: 13, thread_frame: 72, cframe_frame: None, code_instructions: 200, ..PYTHON_3_12 };
const PYTHON_3_14: Offsets =
    Offsets { minor: 14, frame_owner: Some(74), frame_locals: 80, code_instructions: 208, ..PYTHON_3_13 };
const KNOWN: [Offsets; 5] = [PYTHON_3_10, PYTHON_3_11, PYTHON_3_12, PYTHON_3_13, PYTHON_3_14];

/// The running interpreter's offsets, with the addresses that the stable ABI does not give.
struct Layout {
    at: Offsets,
    code_type: usize,
    cell_type: usize,
    line_of: unsafe extern "C" fn(usize, c_int) -> c_int,
    first_thread: unsafe extern "C" fn(usize) -> usize,
    next_thread: unsafe extern "C" fn(usize) -> usize,
    collector_lists: Vec<usize>,
    /// Where the interpreter's own static types can be.
    interpreter: Vec<std::ops::Range<usize>>,
    /// 3.11.0 frees a returning frame's locals before it unlinks the frame.
    locals_may_dangle: bool,
    knows_dict_tables: bool,
}

/// Set once the self-check has passed.
static LAYOUT: OnceLock<Layout> = OnceLock::new();

pub fn is_known() -> bool {
    LAYOUT.get().is_some()
}

/// # Safety
/// `base + offset` must hold a `T`.
#[inline(always)]
unsafe fn read<T: Copy>(base: usize, offset: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { (base.wrapping_add(offset) as *const T).read() }
}

/// Asks for an address to be brought into the cache.
#[inline(always)]
pub fn prefetch(address: usize) {
    // SAFETY: a prefetch is a hint, and faults on no address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address as *const i8) }
}

const TYPE: usize = 8;
const ITEM_COUNT: usize = 16;

/// # Safety
/// `tuple` must be a live tuple, and stay one while the items are used.
unsafe fn tuple_items<'a>(tuple: usize, at: &Offsets) -> &'a [usize] {
    let first = if at.minor >= 14 { 32 } else { 24 };
    // SAFETY: a tuple's items follow its header, and from 3.14 its cached hash.
    unsafe { std::slice::from_raw_parts((tuple + first) as *const usize, read(tuple, ITEM_COUNT)) }
}

/// Appends at most `most` characters of a string. Returns whether that was all of it.
///
/// # Safety
/// `string` must be a live `str`.
unsafe fn push_text(string: usize, at: &Offsets, most: usize, out: &mut String) -> bool {
    // SAFETY: a compact string's characters follow its header, each as wide as its kind says. ASCII is UTF-8.
    unsafe {
        let (length, state) = (read::<usize>(string, 16), read::<u8>(string, 32));
        let (width, compact, ascii) = (usize::from(state >> 2 & 7), state & 32 != 0, state & 64 != 0);
        let start = string + if ascii { at.ascii_text } else { at.wide_text };
        if compact && ascii {
            out.push_str(str::from_utf8_unchecked(std::slice::from_raw_parts(start as *const u8, length.min(most))));
            return length <= most;
        }
        let characters = (0..length.min(most)).take_while(|_| compact).map(|index| match width {
            1 => read::<u8>(start, index).into(),
            2 => read::<u16>(start, 2 * index).into(),
            _ => read::<u32>(start, 4 * index),
        });
        out.extend(characters.map(|code| char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)));
        compact && length <= most
    }
}
