//! Tells a walk how long a thread of the program has been waiting for the GIL.
//!
//! A thread that waits wakes once in each switch interval to ask again, and the kernel counts each time that it goes back to
//! sleep. So an idle program can be walked to the end, and a request that arrives meanwhile cuts the walk short.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

/// Three of Python's default switch intervals.
const LONGEST_SLEEP: Duration = Duration::from_millis(15);

pub struct Waiters {
    sleeps: i64,
    /// The first and the latest of a run of them.
    run: Option<(Instant, Instant)>,
}

fn sleeps_of_other_threads() -> i64 {
    let count = |who| {
        // SAFETY: the structure is plain numbers, and the call fills it in.
        unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(who, &mut usage);
            usage.ru_nvcsw
        }
    };
    count(libc::RUSAGE_SELF) - count(libc::RUSAGE_THREAD)
}

impl Waiters {
    pub fn new() -> Self {
        Self { sleeps: sleeps_of_other_threads(), run: None }
    }

    pub fn longest_wait(&mut self) -> Duration {
        let (sleeps, now) = (sleeps_of_other_threads(), Instant::now());
        self.run = match std::mem::replace(&mut self.sleeps, sleeps) < sleeps {
            true => Some((self.run.map_or(now, |(first, _)| first), now)),
            false => self.run.filter(|&(_, latest)| now - latest < LONGEST_SLEEP),
        };
        self.run.filter(|(first, latest)| latest > first).map_or(Duration::ZERO, |(first, _)| now - first)
    }
}
