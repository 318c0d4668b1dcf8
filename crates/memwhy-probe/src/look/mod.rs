//! One look at the process: a pause in which everything is copied, then the work on the copy.

mod blocks;
mod budget;
mod census;
mod compiler;
mod copy;
mod fingerprint;
mod guard;
mod headroom;
mod heap;
mod holders;
mod in_copy;
pub mod inventory;
pub mod model;
mod outcome;
mod pause;
pub mod peak;
pub mod questions;
mod shutdown;
mod waiters;

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use fingerprint::Fingerprint;
pub use guard::GaveUp;
pub use headroom::Meter;
pub use holders::{Detail, ModuleNames};
use memwhy_record::{Clock, Look, LookReason};
pub use outcome::Outcome;
pub use pause::{is_pausing, is_working_on_copy};
use pyo3::Python;

use self::copy::{Copied, Surroundings};
use crate::devices::cuda;
use crate::platform::own_heap;

/// The loader's lock must not be waited for with the GIL held: a library's constructor may have the one and want the other.
#[derive(Clone, Copy)]
pub enum Gil {
    Free,
    Held,
    /// No other thread may run any more.
    Kept,
}

impl Gil {
    /// Does nothing if the GIL has to be kept.
    fn use_loader(self, action: impl FnOnce() + Send) {
        match self {
            Self::Free => action(),
            Self::Held => _ = Python::try_attach(|py| py.detach(action)),
            Self::Kept => {}
        }
    }
}

pub struct Request {
    pub reason: LookReason,
    pub clock: Clock,
    /// The serial number of the last block that came through `fork`.
    pub inherited: u64,
    /// `None` for a census alone.
    pub detail: Option<Detail>,
    pub gil: Gil,
    /// The file on which the job's processes take turns, and whether there is time to wait for one.
    pub turn_file: PathBuf,
    pub may_wait: fn() -> bool,
    /// The walk is given up once a thread has waited this long for it.
    pub max_pause: Option<Duration>,
    /// Whether to walk a copy of the process, where that is safe.
    pub prefers_copy: bool,
}

pub enum Failure {
    GaveUp(GaveUp),
    Unreadable(std::io::Error),
    InterpreterIsGone,
    /// Exit handlers drop what libraries hold, which would pass for the program's garbage. The look at exit comes next.
    ProgramIsOver,
}

pub enum Progress {
    /// The pause begins, with this headroom.
    Began(u64),
    /// A copy of the process is being walked, and the program runs. It comes every few milliseconds.
    Waiting,
}

pub fn look(request: &Request, on_progress: impl FnMut(Progress)) -> Result<Outcome, Failure> {
    let on_progress = RefCell::new(on_progress);
    if cuda::events::has_started() {
        request.gil.use_loader(cuda::prepare);
    }
    let own_bytes_before = own_heap::mapped_bytes();
    // A child has its parent's flag, which is raised while the parent's other threads still run and fork.
    let yields_to_exit =
        matches!(request.reason, LookReason::Growth | LookReason::Routine | LookReason::Peak) && request.inherited == 0;
    let mut has_begun = false;
    let attempt = || {
        let mut begin = |py: Python| {
            if yields_to_exit && shutdown::is_in_exit_handlers(py) {
                return Err(Failure::ProgramIsOver);
            }
            let headroom = guard::begin(request.max_pause);
            (!std::mem::replace(&mut has_begun, true)).then(|| on_progress.borrow_mut()(Progress::Began(headroom)));
            Ok(())
        };
        let meanwhile = || on_progress.borrow_mut()(Progress::Waiting);
        request
            .prefers_copy
            .then(|| in_copy::look(request, &mut begin, meanwhile))
            .flatten()
            .or_else(|| in_pause(request, begin))
    };
    let result = guard::within_budget(&request.turn_file, request.may_wait, attempt);
    let own_bytes_most = own_heap::take_most_mapped();
    let (mut outcome, pause) = result.map_err(Failure::GaveUp)?.ok_or(Failure::InterpreterIsGone)??;
    if outcome.look.unheld.iter().any(|unheld| !unheld.native_stack.is_empty()) {
        request.gil.use_loader(|| outcome.name_native_functions());
    }
    let (pause, duration) = (pause.as_secs_f64(), request.clock.now() - outcome.look.time);
    Ok(Outcome { look: Look { pause, duration, own_bytes_before, own_bytes_most, ..outcome.look }, ..outcome })
}

/// With the pause. `None` if the interpreter is going away.
fn in_pause(
    request: &Request,
    mut begin: impl FnMut(Python) -> Result<(), Failure>,
) -> Option<Result<(Outcome, Duration), Failure>> {
    let mut take_copy = |py: Python| {
        let (began, time) = (Instant::now(), request.clock.now());
        begin(py)?;
        let copy = Copied::take(py, request, None).map_err(Failure::Unreadable)?;
        Ok(((copy, Surroundings::read(py, time, inventory::Imports::copy(py))), began))
    };
    let work = |(copy, surroundings)| Outcome::of(outcome::work_on(copy, &surroundings, request), surroundings);
    if request.reason == LookReason::LowHeadroom {
        // The program stays paused to the end, so that it cannot meet the limit while the copy takes up room.
        return pause::with_program_paused(|py| take_copy(py).map(|(copy, began)| (work(copy), began.elapsed())));
    }
    let copied = pause::with_program_paused(|py| take_copy(py).map(|(copy, began)| (copy, began.elapsed())))?;
    Some(copied.map(|(copy, pause)| (pause::working_on_copy(|| work(copy)), pause)))
}
