//! Keeps the probe out of the loader during a `fork`: a child forked while another thread is in there inherits a held lock.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// The thread inside the loader could be waiting for the one that forks.
const LONGEST_WAIT: Duration = Duration::from_millis(200);

static FORKING: AtomicBool = AtomicBool::new(false);
static USING_LOADER: AtomicUsize = AtomicUsize::new(0);

/// Delays a `fork` while it exists.
pub struct OutsideFork(());

pub fn outside_fork() -> Option<OutsideFork> {
    USING_LOADER.fetch_add(1, SeqCst);
    let guard = OutsideFork(());
    (!FORKING.load(SeqCst)).then_some(guard)
}

impl Drop for OutsideFork {
    fn drop(&mut self) {
        USING_LOADER.fetch_sub(1, SeqCst);
    }
}

pub fn close() {
    FORKING.store(true, SeqCst);
    let began = Instant::now();
    while USING_LOADER.load(SeqCst) > 0 && began.elapsed() < LONGEST_WAIT {
        std::thread::yield_now();
    }
}

pub fn open_in_parent() {
    FORKING.store(false, SeqCst);
}

pub fn open_in_child() {
    USING_LOADER.store(0, SeqCst);
    FORKING.store(false, SeqCst);
}
