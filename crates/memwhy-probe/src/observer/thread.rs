//! Starts and stops the probe's thread, and lends its observer to others meanwhile.

use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use memwhy_record::BlindSpot;
use pyo3::Python;

use super::exits;
use super::faults::{self, guarded};
use super::routine::Observer;
use super::settings::Settings;
use crate::devices::cuda;
use crate::hooks;
use crate::platform::descriptors::OwnTable;
use crate::platform::{alarm, libraries, threads};
use crate::tracking::{self, TRACKER};

pub(super) enum State {
    Off,
    Resting(Box<Observer>),
    Running(JoinHandle<Option<Box<Observer>>>),
    /// The child of a fork. Most call `exec` at once, so nothing is set up until Python code runs in them.
    Forked(Settings),
}

impl State {
    fn stop_thread(&mut self) {
        *self = match std::mem::replace(self, Self::Off) {
            Self::Running(running) => stop_thread(running, || true).map_or(Self::Off, Self::Resting),
            other => other,
        };
    }

    fn begin_child(&mut self) {
        if let Self::Forked(settings) = self {
            *self = Self::Resting(Box::new(Observer::new(settings.clone(), true)));
        }
    }
}

pub(super) static STATE: Mutex<State> = Mutex::new(State::Off);
static STOP: AtomicBool = AtomicBool::new(false);
pub(super) static THREAD_ID: AtomicI32 = AtomicI32::new(0);
/// The process that `STATE` belongs to. A fork made by native code leaves it as it was, and has no probe.
pub(super) static OWNER: AtomicU32 = AtomicU32::new(0);
/// An attach or a test has ended, and the probe may be started anew.
static HAS_LEFT: AtomicBool = AtomicBool::new(false);
pub(super) static FORKS_UNDER_WAY: AtomicUsize = AtomicUsize::new(0);

pub fn has_probe() -> bool {
    OWNER.load(SeqCst) == std::process::id()
}

pub(super) fn state() -> Option<MutexGuard<'static, State>> {
    has_probe().then(|| STATE.lock().unwrap_or_else(PoisonError::into_inner))
}

pub fn is_started() -> bool {
    OWNER.load(SeqCst) != 0 && !HAS_LEFT.load(SeqCst)
}

/// Makes way for a new observer. Says whether that could be done.
pub fn dismiss(py: Python) -> bool {
    let is_done = py.detach(|| match state() {
        Some(mut state) => {
            state.stop_thread();
            *state = State::Off;
            true
        }
        // What a fork left here is about the parent's thread, which cannot be joined.
        None => STATE.try_lock().map(|mut state| std::mem::forget(std::mem::replace(&mut *state, State::Off))).is_ok(),
    });
    tracking::stop();
    is_done
}

/// The program then runs as if the probe had never come, and it may be started anew.
pub fn stop_tracking() {
    tracking::stop();
    hooks::remove_hooks();
    TRACKER.with(|tracker| tracker.restart(tracker.clock));
    HAS_LEFT.store(true, SeqCst);
}

/// For a thread of the program's, once the probe's has been dismissed.
pub fn tidy_up() {
    threads::wait_until_uncounted(THREAD_ID.load(SeqCst));
    threads::resume_single_threaded();
}

fn leave(settings: &Settings) {
    stop_tracking();
    settings.folders.leave_notice(memwhy_record::leave_notice, "");
    exits::tidy_after_this_thread();
}

pub fn start(observer: Observer) {
    OWNER.store(std::process::id(), SeqCst);
    HAS_LEFT.store(false, SeqCst);
    if let Some(mut state) = state() {
        *state = State::Resting(Box::new(observer));
    }
    resume();
}

fn observe(mut observer: Box<Observer>) -> Option<Box<Observer>> {
    THREAD_ID.store(threads::own_id(), SeqCst);
    faults::note_own_thread();
    let _table = OwnTable::take(cuda::events::has_started);
    observer.may_wait = || !STOP.load(SeqCst);
    loop {
        alarm::sleep(observer.time_to_rest());
        if STOP.load(SeqCst) {
            observer.may_wait = || true;
            return Some(observer);
        }
        let mut is_over = false;
        let step = |observer: &mut Observer| {
            observer.poll();
            is_over = observer.takes_leave();
        };
        if !guarded(&mut observer, step) || is_over {
            match observer.settings.landing() {
                Some(_) => leave(&observer.settings),
                None => tracking::stop(),
            }
            return None;
        }
    }
}

pub(super) fn resume() {
    let Some(mut state) = state().filter(|_| FORKS_UNDER_WAY.load(SeqCst) == 0) else { return };
    state.begin_child();
    let observer = match std::mem::replace(&mut *state, State::Off) {
        State::Resting(observer) => observer,
        other => return *state = other,
    };
    STOP.store(false, SeqCst);
    // If no thread can be started, the observer has to come back.
    let handover = Arc::new(Mutex::new(Some(observer)));
    let take = |handover: &Mutex<Option<Box<Observer>>>| handover.lock().ok()?.take();
    let for_thread = Arc::clone(&handover);
    *state = match threads::spawn(move || observe(take(&for_thread)?)) {
        Ok(running) => State::Running(running),
        Err(error) => take(&handover).map_or(State::Off, |mut observer| {
            let why = format!("the probe could not start its thread ({})", error.kind());
            observer.journal.blind_spot(BlindSpot { what: "the run as it went on".to_owned(), why });
            State::Resting(observer)
        }),
    };
}

/// Ends the thread, which may be waiting for the GIL.
pub(super) fn rest(py: Python) {
    py.detach(|| state().into_iter().for_each(|mut state| state.stop_thread()));
}

/// Runs `action` in this thread, without the GIL, while the probe's own thread rests. `None` if the probe has stopped.
pub fn with_observer<R: Send>(py: Python, action: impl FnOnce(&mut Observer) -> R + Send) -> Option<R> {
    py.detach(|| {
        // The lock is kept throughout, so other threads that want the observer, or want to fork, wait their turn.
        let mut state = state()?;
        state.stop_thread();
        state.begin_child();
        libraries::settle();
        let mut result = None;
        if let State::Resting(observer) = &mut *state
            && !guarded(observer, |observer| result = Some(action(observer)))
        {
            tracking::stop();
            *state = State::Off;
        }
        drop(state);
        resume();
        result
    })
}

/// PyTorch calls this when a GPU runs out, before it raises the error.
pub fn on_out_of_memory(py: Python) {
    with_observer(py, Observer::post_mortem);
}

pub(super) fn on_return(py: Python) {
    with_observer(py, Observer::before_return);
}

pub(super) fn stop_thread(
    running: JoinHandle<Option<Box<Observer>>>,
    mut may_wait: impl FnMut() -> bool,
) -> Option<Box<Observer>> {
    STOP.store(true, SeqCst);
    alarm::ring();
    while !running.is_finished() && !faults::is_thread_abandoned() && may_wait() {
        thread::sleep(Duration::from_micros(50));
    }
    running.is_finished().then(|| running.join().ok())??
}
