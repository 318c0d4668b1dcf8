//! Collects what a `tp_traverse` reports.

use std::any::Any;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use pyo3::Python;

use super::object::Object;

pub(super) type Traverse =
    unsafe extern "C" fn(usize, extern "C" fn(usize, *mut c_void) -> c_int, *mut c_void) -> c_int;

const BATCH: usize = 32;

struct Batch<'a, 'py> {
    py: Python<'py>,
    children: [MaybeUninit<Object<'py>>; BATCH],
    count: usize,
    visit: &'a mut dyn FnMut(&[Object<'py>]),
    /// A panic must not unwind through the C function, so it waits here.
    panic: Option<Box<dyn Any + Send>>,
}

impl Batch<'_, '_> {
    #[inline(never)]
    fn flush(&mut self) {
        // SAFETY: the first `count` have been written.
        let children = unsafe { self.children[..std::mem::take(&mut self.count)].assume_init_ref() };
        if self.panic.is_none() {
            self.panic = catch_unwind(AssertUnwindSafe(|| (self.visit)(children))).err();
        }
    }
}

extern "C" fn collect(child: usize, batch: *mut c_void) -> c_int {
    // SAFETY: `batch` is the one in `run`, which outlives the traversal, and `tp_traverse` reports live objects.
    let (batch, child) = unsafe {
        let batch = &mut *batch.cast::<Batch>();
        let child = Object::maybe_at(batch.py, child);
        (batch, child)
    };
    if let Some(child) = child {
        child.prefetch();
        batch.children[batch.count % BATCH].write(child);
        batch.count += 1;
        if batch.count == BATCH {
            batch.flush();
        }
    }
    0
}

/// # Safety
/// `traverse` must be that of the object's type, and the collector must be tracking the object.
#[inline]
pub(super) unsafe fn run<'py>(traverse: Traverse, object: Object<'py>, visit: &mut dyn FnMut(&[Object<'py>])) {
    let mut batch = Batch { py: object.py, children: [MaybeUninit::uninit(); BATCH], count: 0, visit, panic: None };
    // SAFETY: the caller's promise.
    unsafe { traverse(object.address(), collect, (&raw mut batch).cast()) };
    batch.flush();
    if let Some(panic) = batch.panic {
        resume_unwind(panic);
    }
}
