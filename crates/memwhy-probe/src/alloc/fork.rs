//! Makes sure that the child of a `fork` inherits no lock that another thread held for the probe.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::{TRACKER, patch};
use crate::own_heap;

static FORKING: AtomicBool = AtomicBool::new(false);
static USING_LOADER: AtomicUsize = AtomicUsize::new(0);

pub fn protect_locks() {
    // SAFETY: the handlers are plain functions, and Python never unloads an extension.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(after_fork_in_child)) };
}

/// Delays a `fork` while it exists: a child forked while another thread is inside the loader inherits a held lock.
pub struct OutsideFork(());

pub fn outside_fork() -> Option<OutsideFork> {
    USING_LOADER.fetch_add(1, Ordering::SeqCst);
    let guard = OutsideFork(());
    (!FORKING.load(Ordering::SeqCst)).then_some(guard)
}

impl Drop for OutsideFork {
    fn drop(&mut self) {
        USING_LOADER.fetch_sub(1, Ordering::SeqCst);
    }
}

static HELD_FOR_FORK: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

extern "C" fn before_fork() {
    FORKING.store(true, Ordering::SeqCst);
    // Bounded, since the thread inside the loader could be waiting for this one.
    let deadline = Instant::now() + Duration::from_millis(200);
    while USING_LOADER.load(Ordering::SeqCst) > 0 && Instant::now() < deadline {
        std::thread::yield_now();
    }
    let held = [patch::PATCHED.acquire(), TRACKER.acquire(), own_heap::SMALL_BLOCKS.acquire()];
    HELD_FOR_FORK.iter().zip(held).for_each(|(flag, held)| flag.store(held, Ordering::SeqCst));
}

extern "C" fn after_fork() {
    let [patched, tracker, heap] = HELD_FOR_FORK.each_ref().map(|flag| flag.swap(false, Ordering::SeqCst));
    // SAFETY: each flag says that `before_fork` took that lock in this thread.
    unsafe {
        heap.then(|| own_heap::SMALL_BLOCKS.release());
        tracker.then(|| TRACKER.release());
        patched.then(|| patch::PATCHED.release());
    }
    FORKING.store(false, Ordering::SeqCst);
}

extern "C" fn after_fork_in_child() {
    USING_LOADER.store(0, Ordering::SeqCst);
    after_fork();
}
