//! Holding the program up, and telling other threads which part of a look is under way.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use pyo3::Python;

static PAUSING: AtomicBool = AtomicBool::new(false);
static WORKING_ON_COPY: AtomicBool = AtomicBool::new(false);

/// Whether a look holds the GIL.
pub fn is_pausing() -> bool {
    PAUSING.load(SeqCst)
}

/// Whether a look is past its pause, and so will end without the GIL.
pub fn is_working_on_copy() -> bool {
    WORKING_ON_COPY.load(SeqCst)
}

fn with_raised<R>(flag: &AtomicBool, action: impl FnOnce() -> R) -> R {
    struct Lower<'a>(&'a AtomicBool);
    impl Drop for Lower<'_> {
        fn drop(&mut self) {
            self.0.store(false, SeqCst);
        }
    }
    flag.store(true, SeqCst);
    let _lower = Lower(flag);
    action()
}

/// `None` if the interpreter is going away.
pub(super) fn with_program_paused<R>(action: impl FnOnce(Python) -> R) -> Option<R> {
    Python::try_attach(|py| with_raised(&PAUSING, || action(py)))
}

pub(super) fn working_on_copy<R>(action: impl FnOnce() -> R) -> R {
    with_raised(&WORKING_ON_COPY, action)
}
