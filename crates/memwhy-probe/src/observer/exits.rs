//! The last look, however the program leaves.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use pyo3::{Python, ffi};

use super::faults::guarded;
use super::thread::{STATE, State, has_probe, rest, state, stop_thread};
use crate::look::{self, Gil};
use crate::platform::libraries;
use crate::tracking;

/// Takes the last look. Tracking ends here, since the interpreter is about to free what the hooks read.
pub fn finish(py: Python) {
    rest(py);
    let last = py.detach(|| {
        libraries::settle();
        state().map(|mut state| std::mem::replace(&mut *state, State::Off))
    });
    if let Some(State::Resting(mut observer)) = last {
        guarded(&mut observer, |observer| observer.finish(Gil::Held));
    }
    tracking::stop();
}

/// For `os._exit`. The interpreter also calls `_exit` in the child of a `vfork`, which is not the owner.
pub fn before_sudden_exit() {
    // SAFETY: both calls are safe at any time.
    let in_python_thread =
        has_probe() && unsafe { ffi::Py_IsInitialized() != 0 && !ffi::PyGILState_GetThisThreadState().is_null() };
    if in_python_thread {
        Python::try_attach(finish_at_once);
    }
}

/// No other thread may run on after `os._exit` is called, so the GIL is kept. If the probe's thread is waiting for
/// it, there is no last look.
fn finish_at_once(_: Python) {
    let Ok(last) = STATE.try_lock().map(|mut state| std::mem::replace(&mut *state, State::Off)) else { return };
    let observer = match last {
        State::Resting(observer) => Some(observer),
        State::Running(running) => stop_thread(running, patience_with_gil_held()),
        _ => None,
    };
    if let Some(mut observer) = observer {
        guarded(&mut observer, |observer| observer.finish(Gil::Kept));
    }
}

/// A look that is past its pause is worth waiting for: with a large heap or a busy machine, that work takes seconds.
fn patience_with_gil_held() -> impl FnMut() -> bool {
    const FOR_A_POLL: Duration = Duration::from_millis(500);
    const FOR_A_LOOK: Duration = Duration::from_secs(10);
    let began = Instant::now();
    let mut last_at_work = began;
    move || {
        if look::is_working_on_copy() {
            last_at_work = Instant::now();
        }
        last_at_work.elapsed() < FOR_A_POLL && began.elapsed() < FOR_A_LOOK
    }
}
