//! The last look, however the program leaves.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::time::{Duration, Instant};

use pyo3::{Python, ffi};

use super::faults::guarded;
use super::thread::{STATE, State, has_probe, rest, state, stop_thread};
use crate::layout::cpython::frames::PythonStack;
use crate::look::{self, Gil};
use crate::platform::checked::Checked;
use crate::platform::{libraries, threads};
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

/// For the probe's thread, as it ends for good.
pub(super) fn tidy_after_this_thread() {
    extern "C" fn in_main_thread(ended: *mut c_void) -> c_int {
        let _ = std::panic::catch_unwind(|| {
            threads::wait_until_uncounted(ended as i32);
            threads::resume_single_threaded();
        });
        0
    }
    let this_thread = threads::own_id() as usize as *mut c_void;
    // SAFETY: the callback has the right signature, and its argument is a plain number.
    Python::try_attach(|_| unsafe { ffi::Py_AddPendingCall(Some(in_main_thread), this_thread) });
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

/// No other thread of the program's may run on after `os._exit` is called, so the GIL is kept if there is one. If the
/// probe's thread is then waiting for it, the last ticks and the last look are lost.
fn finish_at_once(py: Python) {
    let Ok(last) = STATE.try_lock().map(|mut state| std::mem::replace(&mut *state, State::Off)) else { return };
    let observer = match last {
        State::Resting(observer) => Some(observer),
        State::Running(running) if is_only_thread(py) => py.detach(|| stop_thread(running, patience_at_exit())),
        State::Running(running) => stop_thread(running, patience_at_exit()),
        _ => None,
    };
    if let Some(mut observer) = observer {
        guarded(&mut observer, |observer| observer.finish(Gil::Kept));
    }
}

/// Of those that run Python code. It is false where the interpreter's layout is not known.
fn is_only_thread(py: Python) -> bool {
    let stacks = PythonStack::of_all_threads(py, &mut Checked::for_a_few_reads());
    stacks.iter().filter(|stack| stack.frames().next().is_some()).count() == 1
}

/// A look that is past its pause is worth waiting for: with a large heap or a busy machine, that work takes seconds.
fn patience_at_exit() -> impl FnMut() -> bool {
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
