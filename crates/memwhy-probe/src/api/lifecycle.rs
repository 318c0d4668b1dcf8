//! What `memwhy/_boot/sitecustomize.py` calls, and has Python call at a fork and at exit.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::SystemTime;

use memwhy_record::{BlindSpot, Clock, source};
use pyo3::prelude::*;

use crate::hooks::{self, CALLBACKS, Callbacks};
use crate::layout::cpython;
use crate::look::inventory::{Imports, Inventory};
use crate::observer::{Folders, Observer, Ranks, Settings, begin_recording, exits, faults, forks, thread};
use crate::tracking::trace;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Options {
    /// Under `memwhy run`, the folder of parts and the origin of the clock. Otherwise a recording to make, and `None`.
    destination: PathBuf,
    clock_origin: Option<f64>,
    backup: Option<PathBuf>,
    standard_library: String,
    python_executable: String,
    python_version: String,
    ranks: Ranks,
    look_interval: Option<f64>,
    is_for_fit: bool,
}

static FOLDERS: OnceLock<Folders> = OnceLock::new();

/// Begins observing, and says whether this call was the one that did. `samples` are for proving the interpreter's
/// layout, and must be the caller's first local.
#[pyfunction]
pub fn start(samples: &Bound<PyAny>, options: Options) -> PyResult<bool> {
    if thread::is_started() {
        return Ok(false);
    }
    let is_alone = options.clock_origin.is_none();
    let clock = options.clock_origin.map_or_else(Clock::starting_now, |origin| Clock { origin });
    let parts_folder = if is_alone { begin_recording(&options.destination)? } else { options.destination };
    let folders =
        FOLDERS.get_or_init(|| Folders::new([parts_folder.clone()].into_iter().chain(options.backup))).clone();
    faults::prepare(&parts_folder);
    source::set_standard_library(&options.standard_library);
    let _ = CALLBACKS.set(Callbacks {
        before_sudden_exit: exits::before_sudden_exit,
        before_changing_user,
        on_out_of_memory: thread::on_out_of_memory,
        on_new_libraries: hooks::patch_new_libraries,
    });
    options.is_for_fit.then(trace::begin);
    let layers = [
        ("holders and source lines", cpython::adopt_layout(samples)),
        ("where and when memory was allocated", hooks::install(clock).map_err(str::to_owned)),
    ];
    let settings = Settings {
        parts_folder,
        folders,
        clock,
        python_version: options.python_version,
        ranks: options.ranks,
        look_interval: options.look_interval,
        is_alone,
        is_for_fit: options.is_for_fit,
        started: SystemTime::now(),
        inventory: Arc::new(Mutex::new(Inventory::new(options.python_executable, Imports::copy(samples.py())))),
    };
    let mut observer = Observer::new(settings, false);
    for (what, outcome) in layers {
        if let Err(why) = outcome {
            observer.journal.blind_spot(BlindSpot { what: what.to_owned(), why });
        }
    }
    thread::start(observer);
    Ok(true)
}

fn before_changing_user(user: u32) {
    const UNCHANGED: u32 = u32::MAX;
    if thread::has_probe() && rustix::process::geteuid().is_root() && !matches!(user, 0 | UNCHANGED) {
        FOLDERS.get().inspect(|folders| folders.hand_over(user));
    }
}

#[pyfunction]
pub fn before_fork(py: Python) {
    forks::before_fork(py);
}

#[pyfunction]
pub fn after_fork_in_parent(py: Python) {
    forks::after_fork_in_parent(py);
}

#[pyfunction]
pub fn after_fork_in_child(py: Python) {
    forks::after_fork_in_child(py);
}

#[pyfunction]
pub fn finish(py: Python) {
    exits::finish(py);
}

#[pyfunction]
pub fn is_started() -> bool {
    thread::is_started()
}
