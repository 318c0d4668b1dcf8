//! What the Python package asks of the probe.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::DirBuilder;
use std::io::{Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};

use memwhy_record::{Body, Device, LookReason, Mark, RunStart, SUPERVISOR_STREAM, Writer};
use pyo3::exceptions::{PyMemoryError, PyRuntimeError};
use pyo3::prelude::*;

use crate::alloc::{self, TRACKER};
use crate::heap::{self, Form, Heap, Reach, Walk};
use crate::holders::{self, Detail, ModuleNames};
use crate::journal::Journal;
use crate::layout::cpython::{self, object::Object};
use crate::observer::Observer;
use crate::{lifecycle, look, own_heap, peak};

const LONGEST_LABEL: usize = 120;
/// Marks are written twice a second. More than these between two writes could not be told apart on a timeline.
const MOST_WAITING_MARKS: usize = 50;

/// Starts a recording that has no supervisor, in a folder that must be new. Returns the folder for its parts.
pub fn begin_recording(path: &Path) -> std::io::Result<PathBuf> {
    let start = RunStart { memwhy_version: env!("CARGO_PKG_VERSION").to_owned(), ..RunStart::default() };
    path.parent().map(|folder| DirBuilder::new().mode(0o700).create(folder)).transpose()?;
    Writer::create(path, SUPERVISOR_STREAM, false)?.append([Body::RunStart(start)])?;
    let parts = memwhy_record::parts_folder(path);
    std::fs::create_dir(&parts).map(|()| parts)
}

fn with_observer<R: Send>(py: Python, action: impl FnOnce(&mut Observer) -> PyResult<R> + Send) -> PyResult<R> {
    let stopped = || {
        PyRuntimeError::new_err(
            "memwhy has stopped in this process: it is exiting, or the recording could not be written",
        )
    };
    lifecycle::with_observer(py, action).ok_or_else(stopped)?
}

fn no_walk() -> PyErr {
    if cpython::is_known() {
        PyMemoryError::new_err("too little memory is left for memwhy to walk the heap")
    } else {
        PyRuntimeError::new_err("memwhy does not know this Python's layout; upgrade memwhy")
    }
}

#[pyfunction]
pub fn look_now(py: Python) -> PyResult<()> {
    with_observer(py, |observer| observer.look_now().then_some(()).ok_or_else(no_walk))
}

#[pyfunction]
pub fn join_cuda(py: Python) {
    py.detach(crate::cuda::join_late);
}

/// Runs the `memwhy` binary, and returns its stdout and stderr. A test that is being watched may have mocked `subprocess`.
#[pyfunction]
pub fn run_binary(py: Python, binary: PathBuf, arguments: Vec<OsString>, input: &str) -> PyResult<(String, String)> {
    py.detach(|| {
        let mut child = Command::new(binary)
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        // If it ends early, its stderr says why.
        let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
        let (mut answer, mut complaint) = (String::new(), String::new());
        child.stdout.take().map(|mut stdout| stdout.read_to_string(&mut answer)).transpose()?;
        child.stderr.take().map(|mut stderr| stderr.read_to_string(&mut complaint)).transpose()?;
        // A program that ignores SIGCHLD has no child to wait for.
        let _ = child.wait();
        Ok((answer, complaint))
    })
}

/// Whether any object is of this class. `gc.get_objects()` would miss frozen objects, and disturb other threads.
#[pyfunction]
pub fn has_instance(py: Python, class: &str) -> PyResult<bool> {
    Ok(walk(py, Reach::Everything(None))?.kinds.iter().any(|kind| kind.derives_from(class)))
}

#[pyfunction]
pub fn mark(label: &str) {
    let label: String = label.chars().take(LONGEST_LABEL).collect();
    alloc::with_tracker(|tracker| {
        if tracker.marks.len() < MOST_WAITING_MARKS {
            tracker.marks.push(Mark { time: tracker.clock.now(), label });
        }
    });
}

fn walk<'py>(py: Python<'py>, reach: Reach<'py>) -> PyResult<Heap> {
    if !cpython::is_known() {
        return Err(no_walk());
    }
    let (torch, headroom) = with_observer(py, |observer| Ok((look::torch_reader()?, observer.room.headroom())))?;
    let memory_budget = own_heap::mapped_bytes() + headroom / 4;
    heap::walk(py, Walk { torch, at_exit: false, memory_budget, reach }).map_err(|_| no_walk())
}

#[pyfunction]
pub fn paths_to(object: &Bound<PyAny>) -> PyResult<Vec<String>> {
    let mut heap = walk(object.py(), Reach::Everything(Some(Object::of(object))))?;
    let held_outside = heap.shed();
    let paths = || heap.subject.map(|subject| holders::paths_to_subject(&heap, subject, &held_outside));
    Ok(object.py().detach(paths).unwrap_or_default())
}

#[pyfunction]
pub fn size_of(object: &Bound<PyAny>) -> PyResult<BTreeMap<String, u64>> {
    let mut heap = walk(object.py(), Reach::From(Object::of(object)))?;
    if heap.kinds.iter().any(|kind| kind.form == Form::AutogradNode) {
        heap = walk(object.py(), Reach::Everything(Some(Object::of(object))))?;
    }
    let sizes = heap.subject.into_iter().flat_map(|subject| holders::size_of_subject(&heap, subject));
    Ok(sizes.map(|(device, bytes)| (device.to_string(), bytes)).collect())
}

/// A stretch of the program, in a small recording of its own: a look at each end, and the peaks in between.
#[pyclass(frozen)]
pub struct Stretch(Mutex<Option<Open>>);

struct Open {
    journal: Journal,
    window: u64,
    walks: bool,
    module_names: ModuleNames,
}

impl Open {
    fn look(&mut self, observer: &mut Observer) -> PyResult<()> {
        if self.walks {
            let outcome = look::look(&observer.request(LookReason::Request, Detail::FOR_COMPARING))?
                .filter(|outcome| outcome.look.objects > 0)
                .ok_or_else(no_walk)?;
            outcome.blind_spot.into_iter().for_each(|spot| self.journal.blind_spot(spot));
            self.journal.write(Body::Look(outcome.look));
            self.module_names.extend(outcome.module_names);
        }
        Ok(())
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        TRACKER.with(|tracker| tracker.close_window(self.window));
    }
}

#[pymethods]
impl Stretch {
    #[new]
    fn begin(py: Python, recording: PathBuf, walks: bool) -> PyResult<Self> {
        if !alloc::is_tracking() {
            return Err(PyRuntimeError::new_err(
                "memwhy cannot track allocations in this process; `memwhy.why()` says why",
            ));
        }
        with_observer(py, |observer| {
            let start = observer.settings.describe_process(false);
            let mut journal = Journal::new(&begin_recording(&recording)?, start, observer.settings.started);
            journal.open();
            let mut open = Open { journal, window: 0, walks, module_names: ModuleNames::default() };
            open.look(observer)?;
            open.window = TRACKER.with(|tracker| tracker.open_window()).unwrap_or(0);
            Ok(Self(Mutex::new(Some(open))))
        })
    }

    fn end(&self, py: Python) -> PyResult<()> {
        let Some(mut open) = self.0.lock().unwrap_or_else(PoisonError::into_inner).take() else { return Ok(()) };
        with_observer(py, |observer| {
            // The look comes first, since it tells the blocks that are still alive their roles.
            open.look(observer)?;
            let marks = TRACKER.with(|tracker| tracker.close_window(open.window)).unwrap_or_default();
            for (device, (time, blocks)) in (0..).zip(marks).filter(|(_, (_, blocks))| !blocks.is_empty()) {
                open.journal.write(Body::Peak(peak::summarize(Device(device), time, &blocks, &open.module_names)));
            }
            Ok(())
        })
    }
}
