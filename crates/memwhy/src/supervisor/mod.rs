//! Watches a program from outside, and outlives it. It starts the program, attaches to it, or is started by it.

pub mod attach;
mod backup;
mod claim;
mod configs;
mod destination;
pub mod enlist;
mod failures;
mod injection;
mod installation;
mod launch;
mod lookout;
mod naming;
pub mod privacy;
mod program;
mod ray;
mod rerun;
mod signals;
mod sources;
mod survivors;
mod sweeper;
mod walk_request;
mod watch;

use std::time::Duration;

pub use destination::{Destination, Ended};
pub use injection::Walking;
pub use launch::{die_of_interrupt, run};
use nix::time::{ClockId, clock_gettime};
pub use program::{Program, find_python, title_of};
pub use rerun::{Assignment, Dropped, Halt, Rerun, Stop, Tracing, Variation, changed_files};
pub use signals::serve_if_witness;
pub use walk_request::WalkRequest;

/// Those of the calling thread. Unlike the clock's, they say what a reading costs on a busy machine too.
pub fn cpu_seconds() -> f64 {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map_or(0.0, |time| Duration::from(time).as_secs_f64())
}

pub fn host_name() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_owned()
}
