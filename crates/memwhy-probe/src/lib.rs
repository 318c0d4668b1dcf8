//! The part of memwhy that lives inside the observed Python process.
//!
//! It runs none of the user's code, never collects garbage, never imports torch and never starts CUDA. A layer that
//! fails its check turns itself off and leaves a [`BlindSpot`] in the recording.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("the probe supports Linux on x86-64 only");

mod alarm;
mod alloc;
mod blocks;
mod calls;
mod census;
mod checked;
mod cuda;
mod heap;
mod holders;
mod inventory;
mod journal;
mod layout;
mod lifecycle;
mod lock;
mod look;
mod observer;
mod own_heap;
mod peak;
mod schedule;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use memwhy_record::{BlindSpot, Clock, source};
use pyo3::prelude::*;

use crate::inventory::{Imports, Inventory};
use crate::observer::{Observer, Settings};

/// What `memwhy/_boot/sitecustomize.py` has gathered.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    /// Under `memwhy run`, the folder of parts and the origin of the clock. Otherwise a recording to make, and `None`.
    destination: PathBuf,
    clock_origin: Option<f64>,
    standard_library: String,
    python_executable: String,
    python_version: String,
    rank: Option<u32>,
    look_interval: Option<f64>,
}

/// Begins observing, and says whether this call was the one that did. `options` must be the caller's first local
/// and `code` the caller's code: the self-check looks for both in the running frame.
#[pyfunction]
fn start(options: &Bound<PyAny>, code: &Bound<PyAny>) -> PyResult<bool> {
    if lifecycle::is_started() {
        return Ok(false);
    }
    lifecycle::silence_panics();
    let Options { destination, clock_origin, standard_library, python_executable, python_version, rank, look_interval } =
        options.extract()?;
    let (clock, is_alone) =
        (clock_origin.map_or_else(Clock::starting_now, |origin| Clock { origin }), clock_origin.is_none());
    let parts_folder = if is_alone { calls::begin_recording(&destination)? } else { destination };
    source::set_standard_library(&standard_library);
    let layers = [
        ("holders and source lines", layout::cpython::adopt_layout(options, code)),
        ("where and when memory was allocated", alloc::install(clock).map_err(str::to_owned)),
    ];
    let inventory = Arc::new(Mutex::new(Inventory::new(python_executable, Imports::copy(options.py()))));
    let settings = Settings {
        parts_folder,
        clock,
        python_version,
        rank,
        look_interval,
        is_alone,
        started: SystemTime::now(),
        inventory,
    };
    let mut observer = Observer::new(settings, false);
    for (what, outcome) in layers {
        if let Err(why) = outcome {
            observer.journal.blind_spot(BlindSpot { what: what.to_owned(), why });
        }
    }
    lifecycle::start(observer);
    Ok(true)
}

#[pyfunction]
fn before_fork(py: Python) {
    lifecycle::before_fork(py);
}

#[pyfunction]
fn after_fork_in_parent(py: Python) {
    lifecycle::after_fork_in_parent(py);
}

#[pyfunction]
fn after_fork_in_child(py: Python) {
    lifecycle::after_fork_in_child(py);
}

#[pyfunction]
fn finish(py: Python) {
    lifecycle::finish(py);
}

#[pyfunction]
fn is_started() -> bool {
    lifecycle::is_started()
}

#[pymodule]
mod _probe {
    #[pymodule_export]
    use super::calls::{Stretch, has_instance, join_cuda, look_now, mark, paths_to, run_binary, size_of};
    #[pymodule_export]
    use super::{after_fork_in_child, after_fork_in_parent, before_fork, finish, is_started, start};
}
