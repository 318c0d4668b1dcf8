//! What `memwhy/_boot/sitecustomize.py` calls, and has Python call at a fork and at exit.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use memwhy_record::{BlindSpot, Clock, source};
use memwhy_system::process;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::devices::cuda;
use crate::hooks::{self, CALLBACKS, Callbacks};
use crate::layout::cpython;
use crate::look::inventory::{Imports, Inventory};
use crate::observer::{Folders, Lease, Mode, Observer, Ranks, Settings, begin_recording, exits, faults, forks, thread};
use crate::platform::libraries;
use crate::tracking::trace;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Options {
    /// With a supervisor, the folder of parts and the origin of the clock. Otherwise a recording to make, and `None`.
    destination: PathBuf,
    clock_origin: Option<f64>,
    backup: Option<PathBuf>,
    landing: Option<PathBuf>,
    is_enlisted: bool,
    standard_library: String,
    python_executable: String,
    python_version: String,
    ranks: Ranks,
    look_interval: Option<f64>,
    max_pause: Option<f64>,
    has_cuda: bool,
    is_traced: bool,
    traces_uses: bool,
    traces_to_end: bool,
}

impl Options {
    fn mode(&self) -> Mode {
        match &self.landing {
            Some(landing) => Mode::Attached(landing.clone()),
            None if self.is_enlisted => Mode::Enlisted,
            None if self.clock_origin.is_some() => Mode::Launched,
            None => Mode::Alone,
        }
    }
}

/// Those of the latest start.
static SETTINGS: Mutex<Option<Settings>> = Mutex::new(None);
/// The process that it was in.
static STARTER: AtomicU32 = AtomicU32::new(0);

/// After a fork the lock may belong to a thread that is gone.
pub(super) fn settings() -> Option<Settings> {
    SETTINGS.try_lock().ok()?.clone()
}

/// An attach takes over from `import memwhy`, and from an earlier attach that has not yet noticed its end.
fn may_start(mode: &Mode) -> PyResult<bool> {
    let Mode::Attached(_) = mode else { return Ok(!thread::is_started()) };
    let Some(current) = settings().filter(|_| thread::is_started() && thread::has_probe()) else { return Ok(true) };
    let refusal = match &current.mode {
        same if same == mode => return Ok(false),
        Mode::Attached(other) if Lease::of(other) != Lease::Gone => {
            "has another `memwhy attach` on it; end that first".to_owned()
        }
        Mode::Attached(other) => {
            let _ = std::fs::remove_dir_all(other);
            return Ok(true);
        }
        Mode::Alone => return Ok(true),
        Mode::Launched | Mode::Enlisted => {
            let recording = current.parts_folder.with_extension("");
            format!("is being recorded already, into {}; give that file to `memwhy top`", recording.display())
        }
    };
    Err(PyRuntimeError::new_err(refusal))
}

/// Begins observing, and says whether this call was the one that did. `samples` are for proving the interpreter's
/// layout, and must be the caller's first local.
#[pyfunction]
pub fn start(samples: &Bound<PyAny>, options: Options) -> PyResult<bool> {
    let (py, mode) = (samples.py(), options.mode());
    if !may_start(&mode)? {
        return Ok(false);
    }
    if !thread::dismiss(py) {
        return Err(PyRuntimeError::new_err("was forked while memwhy was at work in its parent"));
    }
    let clock = options.clock_origin.map_or_else(Clock::starting_now, |origin| Clock { origin });
    let parts_folder = if mode == Mode::Alone { begin_recording(&options.destination)? } else { options.destination };
    faults::prepare(&parts_folder);
    source::find_installed_code(&options.standard_library);
    let _ = CALLBACKS.set(Callbacks {
        before_sudden_exit,
        before_changing_user,
        on_out_of_memory: thread::on_out_of_memory,
        on_new_libraries: hooks::patch_new_libraries,
    });
    options.is_traced.then(|| trace::begin(options.traces_uses, options.traces_to_end));
    py.detach(libraries::settle);
    let layers = [
        ("holders and source lines", cpython::adopt_layout(samples)),
        // Another thread may have the loader's lock, and want the GIL.
        ("where and when memory was allocated", py.detach(|| hooks::install(clock)).map_err(str::to_owned)),
    ];
    options.has_cuda.then(|| py.detach(cuda::events::join_late));
    let age = process::age(std::process::id()).filter(|_| options.landing.is_some());
    let settings = Settings {
        folders: Folders::new([parts_folder.clone()].into_iter().chain(options.backup)),
        mode,
        parts_folder,
        clock,
        python_version: options.python_version,
        ranks: options.ranks,
        look_interval: options.look_interval,
        max_pause: options.max_pause.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
        is_traced: options.is_traced,
        started: SystemTime::now() - age.unwrap_or_default(),
        inventory: Arc::new(Mutex::new(Inventory::new(options.python_executable, Imports::copy(py)))),
    };
    let _ = SETTINGS.try_lock().map(|mut latest| *latest = Some(settings.clone()));
    STARTER.store(std::process::id(), SeqCst);
    let mut observer = Observer::new(settings, false);
    for (what, outcome) in layers {
        if let Err(why) = outcome {
            observer.journal.blind_spot(BlindSpot { what: what.to_owned(), why });
        }
    }
    thread::start(observer);
    options.traces_uses.then(|| crate::observer::follow_lines(py));
    Ok(true)
}

/// Says yes once: the caller is then to register the handlers for exit and fork, which cannot be taken back.
#[pyfunction]
pub fn wants_handlers() -> bool {
    static HAS_THEM: AtomicBool = AtomicBool::new(false);
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn at_exit(code: c_int, _: *mut c_void) {
        let _ = std::panic::catch_unwind(|| tell_exit_code(code));
    }
    let is_first = !HAS_THEM.swap(true, SeqCst);
    // SAFETY: the handler has glibc's signature, and Python never unloads an extension.
    is_first.then(|| unsafe { on_exit(at_exit, std::ptr::null_mut()) });
    is_first
}

/// Only a parent could find it out otherwise. The supervisor wants that of the processes that it did not see being forked.
fn tell_exit_code(code: i32) {
    let is_untold = |settings: &Settings| matches!(settings.mode, Mode::Enlisted | Mode::Attached(_));
    let is_wanted = thread::is_started() && STARTER.load(SeqCst) == std::process::id();
    if let Some(settings) = is_wanted.then(settings).flatten().filter(is_untold) {
        settings.folders.leave_notice(memwhy_record::exit_notice, &(code & 0xff).to_string());
    }
}

fn before_sudden_exit(code: i32) {
    exits::before_sudden_exit();
    tell_exit_code(code);
}

fn before_changing_user(user: u32) {
    const UNCHANGED: u32 = u32::MAX;
    if thread::has_probe() && rustix::process::geteuid().is_root() && !matches!(user, 0 | UNCHANGED) {
        settings().inspect(|settings| settings.folders.hand_over(user));
    }
}

/// The recordings that this process is writing: its own, and the supervisor's backup.
#[pyfunction]
pub fn recordings() -> Vec<std::ffi::OsString> {
    let folders = settings().map(|settings| settings.folders.given).unwrap_or_default();
    folders.into_iter().map(|parts| parts.with_extension("").into()).collect()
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

/// Undoes `import memwhy`. A probe that a supervisor has started goes on.
#[pyfunction]
pub fn stop(py: Python) {
    if thread::is_started() && settings().is_some_and(|it| it.mode == Mode::Alone) && thread::dismiss(py) {
        py.detach(thread::stop_tracking);
        thread::tidy_up();
    }
}

#[pyfunction]
pub fn is_started() -> bool {
    thread::is_started()
}
