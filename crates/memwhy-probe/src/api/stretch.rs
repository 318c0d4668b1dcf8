//! What `memwhy.watch` records.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use memwhy_record::{Body, Device, LookReason};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use super::calls::{no_walk, with_observer};
use crate::look::{self, Detail, ModuleNames, peak};
use crate::observer::{Folders, Journal, Observer, begin_recording};
use crate::tracking::{self, TRACKER};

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
            let outcome = look::look(&observer.request(LookReason::Request, Some(Detail::FOR_COMPARING)), |_| ())
                .ok()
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
        if !tracking::is_tracking() {
            return Err(PyRuntimeError::new_err(
                "memwhy cannot track allocations in this process; `memwhy.why()` says why",
            ));
        }
        with_observer(py, |observer| {
            let start = observer.settings.describe_process(false);
            let mut journal =
                Journal::new(Folders::new([begin_recording(&recording)?]), start, observer.settings.started);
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
