//! Starts and stops the probe's thread: at start-up, around `fork`, and at exit.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use memwhy_record::BlindSpot;
use pyo3::{Python, ffi};

use crate::layout::cpython::frames::PythonStack;
use crate::observer::{Observer, Settings};
use crate::{alarm, alloc, look};

enum State {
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

static STATE: Mutex<State> = Mutex::new(State::Off);
static STOP: AtomicBool = AtomicBool::new(false);
static ABANDONED: AtomicBool = AtomicBool::new(false);
static THREAD_ID: AtomicI32 = AtomicI32::new(0);
/// The process that `STATE` belongs to. A fork made by native code leaves it as it was, and has no probe.
static OWNER: AtomicU32 = AtomicU32::new(0);
static FORKS_UNDER_WAY: AtomicUsize = AtomicUsize::new(0);
static LAST_PANIC: Mutex<String> = Mutex::new(String::new());

fn state() -> Option<MutexGuard<'static, State>> {
    (OWNER.load(SeqCst) == std::process::id()).then(|| STATE.lock().unwrap_or_else(PoisonError::into_inner))
}

pub fn is_started() -> bool {
    OWNER.load(SeqCst) != 0
}

/// A fault in the probe must not print on the program's stderr; it goes into the recording.
pub fn silence_panics() {
    std::panic::set_hook(Box::new(|panic| {
        if let Ok(mut last) = LAST_PANIC.try_lock() {
            *last = panic.to_string().replace('\n', " ");
        }
    }));
}

pub fn start(observer: Observer) {
    OWNER.store(std::process::id(), SeqCst);
    if let Some(mut state) = state() {
        *state = State::Resting(Box::new(observer));
    }
    resume();
}

/// Runs one step of the observer, and says whether it can go on.
fn guarded(observer: &mut Observer, step: impl FnOnce(&mut Observer)) -> bool {
    let was_tracking = alloc::is_tracking();
    let failed = catch_unwind(AssertUnwindSafe(|| step(observer))).is_err();
    if failed || !was_tracking && alloc::allocator().is_some() && LAST_PANIC.lock().is_ok_and(|last| !last.is_empty()) {
        let why = format!(
            "the probe stopped after a fault of its own: {}",
            LAST_PANIC.lock().as_deref().map_or("", String::as_str)
        );
        observer.journal.blind_spot(BlindSpot { what: "the rest of the run".to_owned(), why });
        return false;
    }
    !observer.journal.is_stopped()
}

fn observe(mut observer: Box<Observer>) -> Option<Box<Observer>> {
    THREAD_ID.store(rustix::thread::gettid().as_raw_nonzero().get(), SeqCst);
    loop {
        alarm::sleep(observer.time_to_rest());
        if STOP.load(SeqCst) {
            return Some(observer);
        }
        if !guarded(&mut observer, Observer::poll) {
            alloc::stop();
            return None;
        }
    }
}

fn resume() {
    let Some(mut state) = state().filter(|_| FORKS_UNDER_WAY.load(SeqCst) == 0) else { return };
    state.begin_child();
    let observer = match std::mem::replace(&mut *state, State::Off) {
        State::Resting(observer) => observer,
        other => return *state = other,
    };
    STOP.store(false, SeqCst);
    let builder = thread::Builder::new().name("memwhy".to_owned()).stack_size(1 << 20);
    // SAFETY: the sets are locals. The new thread inherits a full mask, so it takes none of the program's signals.
    let spawned = unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let spawned = builder.spawn(|| observe(observer));
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        spawned
    };
    *state = spawned.map_or(State::Off, State::Running);
}

/// For when the kernel refuses the probe memory. Rust would abort the process; instead the thread sleeps for good.
pub fn abandon_if_probe_thread() {
    if rustix::thread::gettid().as_raw_nonzero().get() != THREAD_ID.load(SeqCst) {
        return;
    }
    alloc::stop();
    if look::is_pausing() {
        // SAFETY: this thread holds the GIL, and never touches a Python object again.
        unsafe { ffi::PyEval_SaveThread() };
    }
    ABANDONED.store(true, SeqCst);
    loop {
        thread::sleep(Duration::from_secs(3600));
    }
}

/// Ends the thread, which may be waiting for the GIL.
fn rest(py: Python) {
    py.detach(|| state().into_iter().for_each(|mut state| state.stop_thread()));
}

/// From 3.12 `os.fork()` warns if the process has other threads, so the probe's is gone for the length of one.
pub fn before_fork(py: Python) {
    FORKS_UNDER_WAY.fetch_add(1, SeqCst);
    rest(py);
    // `join` returns a moment before the kernel stops counting the thread.
    let (task, began) = (format!("/proc/self/task/{}", THREAD_ID.swap(0, SeqCst)), Instant::now());
    while std::fs::exists(&task).unwrap_or(false) && began.elapsed() < Duration::from_millis(100) {
        thread::yield_now();
    }
}

pub fn after_fork_in_parent(py: Python) {
    let _ = FORKS_UNDER_WAY.fetch_update(SeqCst, SeqCst, |forks| forks.checked_sub(1));
    // Only the main thread runs pending calls; and a process that forks from another has several threads anyway.
    if rustix::thread::gettid() == rustix::process::getpid() { resume_once_fork_returns(py) } else { py.detach(resume) }
}

pub fn after_fork_in_child(py: Python) {
    FORKS_UNDER_WAY.store(0, SeqCst);
    // If another thread of the parent held the lock, nothing here will ever release it.
    let Ok(mut state) = STATE.try_lock() else { return };
    let settings = match &*state {
        State::Resting(observer) => observer.settings.clone(),
        State::Forked(settings) => settings.clone(),
        _ => return,
    };
    // Freeing the parent's observer would dirty shared pages.
    std::mem::forget(std::mem::replace(&mut *state, State::Forked(settings)));
    OWNER.store(std::process::id(), SeqCst);
    resume_once_fork_returns(py);
}

fn stack_depth() -> usize {
    PythonStack::of_this_thread().all_frames().count()
}

/// Some versions count threads after the fork handlers have run, and a `preexec_fn` may need to be the only thread.
/// Those run deeper in the stack than the call to `fork`, so the thread waits until the stack is no deeper than now.
fn resume_once_fork_returns(_: Python) {
    static RETRIES: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn resume_if_returned(depth: *mut c_void) -> c_int {
        let retry = stack_depth() > depth as usize && RETRIES.fetch_add(1, SeqCst) < 200_000;
        // SAFETY: the callback has the right signature, and its argument is a plain number.
        if !retry || unsafe { ffi::Py_AddPendingCall(Some(resume_if_returned), depth) } != 0 {
            // Another thread may hold `STATE` while it waits for the probe's thread, which may need the GIL.
            let _ = catch_unwind(|| Python::attach(|py| py.detach(resume)));
        }
        0
    }
    RETRIES.store(0, SeqCst);
    // SAFETY: as above.
    unsafe { ffi::Py_AddPendingCall(Some(resume_if_returned), stack_depth() as *mut c_void) };
}

/// Runs `action` in this thread, without the GIL, while the probe's own thread rests. `None` if the probe has stopped.
pub fn with_observer<R: Send>(py: Python, action: impl FnOnce(&mut Observer) -> R + Send) -> Option<R> {
    py.detach(|| {
        // The lock is kept throughout, so other threads that want the observer, or want to fork, wait their turn.
        let mut state = state()?;
        state.stop_thread();
        state.begin_child();
        let mut result = None;
        if let State::Resting(observer) = &mut *state {
            guarded(observer, |observer| result = Some(action(observer)));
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

/// Takes the last look. Tracking ends here, since the interpreter is about to free what the hooks read.
pub fn finish(py: Python) {
    rest(py);
    let last = py.detach(|| state().map(|mut state| std::mem::replace(&mut *state, State::Off)));
    if let Some(State::Resting(mut observer)) = last {
        guarded(&mut observer, Observer::finish);
    }
    alloc::stop();
}

/// For `os._exit`. The interpreter also calls `_exit` in the child of a `vfork`, which is not the owner.
pub fn before_sudden_exit() {
    // SAFETY: both calls are safe at any time.
    let in_python_thread = OWNER.load(SeqCst) == std::process::id()
        && unsafe { ffi::Py_IsInitialized() != 0 && !ffi::PyGILState_GetThisThreadState().is_null() };
    if in_python_thread {
        Python::try_attach(finish_at_once);
    }
}

/// No other thread may run on after `os._exit` is called, so the GIL is kept. If the probe's thread is waiting for
/// it, there is no last look.
fn finish_at_once(_: Python) {
    let Ok(last) = STATE.try_lock().map(|mut state| std::mem::replace(&mut *state, State::Off)) else { return };
    let observer = match last {
        State::Resting(observer) => Some(observer),
        State::Running(running) => stop_thread(running, patience_with_gil_held()),
        _ => None,
    };
    if let Some(mut observer) = observer {
        guarded(&mut observer, Observer::finish);
    }
}

/// A look that is past its pause is worth waiting for: with a large heap or a busy machine, that work takes seconds.
fn patience_with_gil_held() -> impl FnMut() -> bool {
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

fn stop_thread(
    running: JoinHandle<Option<Box<Observer>>>,
    mut may_wait: impl FnMut() -> bool,
) -> Option<Box<Observer>> {
    STOP.store(true, SeqCst);
    alarm::ring();
    while !running.is_finished() && !ABANDONED.load(SeqCst) && may_wait() {
        thread::sleep(Duration::from_micros(50));
    }
    running.is_finished().then(|| running.join().ok())??
}
