//! A walk in a copy of the process. The program is paused only while the kernel copies its page tables.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use memwhy_system::pages::{Pages, Reading};
use memwhy_system::process;
use prost::Message;
use pyo3::Python;

use super::copy::{Copied, Surroundings};
use super::inventory::Imports;
use super::outcome::{self, Findings, Outcome};
use super::{Failure, Request, guard, pause};
use crate::platform::process_copy::{self, ProcessCopy};
use crate::platform::{libraries, own_heap};
use crate::tracking::TRACKER;

/// A longer wait for the GIL shows that the program is not one to notice a second reading, within the pause.
const OLDEST_READING: Duration = Duration::from_millis(250);

/// With the pause. `None` if there is to be no copy, or it gave no answer. `begin` is called once the program is paused.
pub(super) fn look(
    request: &Request,
    mut begin: impl FnMut(Python) -> Result<(), Failure>,
    mut meanwhile: impl FnMut(),
) -> Option<Result<(Outcome, Duration), Failure>> {
    // The program may write to every page meanwhile, and each is then there twice.
    let anonymous = process::own_memory().anonymous;
    (process_copy::is_safe() && guard::admits_copy(anonymous)).then_some(())?;
    // It takes a few milliseconds, which need not come on top of the copying.
    let imports = pause::with_program_paused(Imports::copy)?;
    let (before, read_at) = (Reading::take().ok()?, Instant::now());
    let started = pause::with_program_paused(|py| {
        let began = Instant::now();
        begin(py)?;
        let before = if read_at.elapsed() < OLDEST_READING { Ok(before) } else { Reading::take() };
        let before = before.map_err(Failure::Unreadable)?;
        let (surroundings, resident) =
            (Surroundings::read(py, request.clock.now(), imports), process::own_memory().resident);
        let copy = ProcessCopy::start(with_locks, || {
            guard::enter_copy();
            let pages = Pages::of_copy(&before, resident).ok()?;
            let copied = Copied::take(py, request, Some(pages)).ok()?;
            Some(outcome::work_on(copied, &surroundings, request).encode_to_vec())
        });
        Ok((copy, surroundings, began.elapsed()))
    })?;
    let (copy, surroundings, pause) = match started {
        Ok(started) => started,
        Err(failure) => return Some(Err(failure)),
    };
    let may_go_on = || {
        meanwhile();
        guard::has_headroom(anonymous / 2)
    };
    let findings = pause::working_on_copy(|| Findings::decode(copy?.answer(may_go_on)?).ok())?;
    Some(Ok((Outcome::of(findings, surroundings), pause)))
}

/// The loader's list, the tracker and the probe's heap, in the order in which a thread may take them.
fn with_locks(clone: &mut dyn FnMut()) {
    libraries::for_each_loaded(|_| {
        TRACKER.with(|tracker| {
            tracker.note_walk();
            own_heap::SMALL_BLOCKS.with(|_| clone())
        });
        ControlFlow::Break(())
    });
}
