//! Stops all of a process's threads for a moment.
//!
//! The tracer is a thread that never waits for its tracees and never detaches: it ends. The kernel then resumes them and
//! delivers any signal that came meanwhile, just as it does if memwhy is killed. So there is only that one way out.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use memwhy_system::process;
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::Pid;

use crate::Refusal;

/// A thread that waits for a disk or for a `vfork` does not stop, and the others must not wait long for it.
const PATIENCE: Duration = Duration::from_millis(50);
const NAP: Duration = Duration::from_micros(50);

pub fn while_stopped<R: Send>(pid: u32, action: impl FnOnce() -> Result<R, Refusal> + Send) -> Result<R, Refusal> {
    // Ctrl-Z would leave the process stopped for as long as memwhy is.
    let usual = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK).map_err(|_| Refusal::Busy)?;
    let outcome = std::thread::scope(|scope| {
        let tracer = std::thread::Builder::new().spawn_scoped(scope, || stop_all(pid).and_then(|()| action()));
        tracer.ok()?.join().ok()
    });
    // `join` returns a moment before the kernel lets go.
    wait_until(Instant::now(), || process::tracer(pid).is_none());
    let _ = usual.thread_set_mask();
    outcome.unwrap_or(Err(Refusal::Busy))
}

fn wait_until(began: Instant, is_done: impl Fn() -> bool) -> bool {
    while !is_done() {
        if began.elapsed() > PATIENCE {
            return false;
        }
        std::thread::sleep(NAP);
    }
    true
}

fn stop_all(pid: u32) -> Result<(), Refusal> {
    let (began, mut stopped) = (Instant::now(), BTreeSet::new());
    let has_ended = |thread| process::state(thread).is_none_or(|state| matches!(state, 'Z' | 'X'));
    // A thread may start another before it stops.
    loop {
        let new: Vec<u32> = process::threads(pid).into_iter().filter(|&thread| stopped.insert(thread)).collect();
        if new.is_empty() {
            return if stopped.is_empty() { Err(Refusal::Gone) } else { Ok(()) };
        }
        for &thread in &new {
            let id = Pid::from_raw(thread as i32);
            match ptrace::seize(id, ptrace::Options::empty()).and_then(|()| ptrace::interrupt(id)) {
                Err(error) if error != Errno::ESRCH && !has_ended(thread) => return Err(why_refused(thread)),
                _ => {}
            }
        }
        if !new.iter().all(|&thread| wait_until(began, || process::state(thread) == Some('t') || has_ended(thread))) {
            return Err(Refusal::Busy);
        }
    }
}

fn why_refused(thread: u32) -> Refusal {
    let is_passing = |tracer| process::status(tracer).is_none_or(|status| status.name == "memwhy");
    match process::tracer(thread) {
        Some(tracer) if is_passing(tracer) => Refusal::Busy,
        Some(tracer) => Refusal::Traced(tracer),
        None => Refusal::Denied,
    }
}
