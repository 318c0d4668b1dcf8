//! How the probe's thread sleeps and is woken. A hook may wake it, so this takes no lock and allocates nothing.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use rustix::thread::futex;

static RUNG: AtomicU32 = AtomicU32::new(0);

pub fn ring() {
    if RUNG.swap(1, SeqCst) == 0 {
        let _ = futex::wake(&RUNG, futex::Flags::PRIVATE, 1);
    }
}

/// Returns at once if the alarm has rung since the last sleep.
pub fn sleep(longest: Duration) {
    let _ = futex::wait(&RUNG, futex::Flags::PRIVATE, 0, longest.try_into().ok().as_ref());
    RUNG.store(0, SeqCst);
}
