//! Whether the program is over, and only its exit handlers are left to run.

use pyo3::Python;

use crate::layout::cpython::frames::{PythonStack, RunningFrame};
use crate::layout::cpython::{self, object::Object};
use crate::platform::checked::Checked;

/// `threading._shutdown` raises a flag, waits for the threads that are no daemons, and returns before `atexit` begins.
pub(super) fn is_in_exit_handlers(py: Python) -> bool {
    let is_flag_raised = || {
        let modules = Object::from_sys(py, c"modules").filter(|_| cpython::is_known())?;
        modules.entry("threading")?.module_dict()?.entry("_SHUTTING_DOWN")?.switch()
    };
    let waits_for_threads =
        |frame: RunningFrame| frame.code().name() == "_shutdown" && frame.code().file().ends_with("threading.py");
    is_flag_raised() == Some(true)
        && !PythonStack::of_all_threads(py, &mut Checked::for_a_few_reads())
            .iter()
            .any(|it| it.all_frames().any(waits_for_threads))
}
