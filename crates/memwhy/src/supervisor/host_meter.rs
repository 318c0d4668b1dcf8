//! How much of the host's memory a job has that the kernel cannot drop, which is what a limit counts.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use memwhy_system::process;

/// The kernel visits every page to tell which are shared.
const SHARING_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct HostMeter {
    /// Those that were alive at the last reading, each with the most of files' pages that it has had.
    processes: BTreeMap<u32, u64>,
    /// What the processes' own figures count more than once, and when that was read.
    shared: Option<(Instant, u64)>,
    pub most: u64,
}

impl HostMeter {
    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.processes.keys().copied()
    }

    /// Of the supervisor's descendants, orphans included. `on_new` is told of each once.
    pub fn read(&mut self, supervisor: u32, on_new: impl Fn(u32)) -> u64 {
        let roots: Vec<u32> = [supervisor].into_iter().chain(self.pids()).collect();
        let alive = process::tree(&roots).into_iter().filter(|&pid| pid != supervisor);
        let alive: BTreeMap<u32, process::Status> =
            alive.filter_map(|pid| Some((pid, process::status(pid)?))).collect();
        if !alive.keys().copied().eq(self.pids()) {
            self.shared = None;
        }
        self.processes.retain(|pid, _| alive.contains_key(pid));
        let mut sum = 0;
        for (&pid, status) in &alive {
            let files = self.processes.entry(pid).or_insert_with(|| {
                on_new(pid);
                0
            });
            let own = status.sample.anonymous + status.shared_memory;
            *files = status.sample.resident.saturating_sub(own).max(*files);
            // The kernel's own mark has the peaks between two readings.
            self.most = self.most.max(status.sample.peak_resident.saturating_sub(*files));
            sum += own;
        }
        if self.shared.is_none_or(|(read, _)| read.elapsed() >= SHARING_INTERVAL) {
            let counted_twice = alive.keys().filter(|_| alive.len() > 1).filter_map(|&pid| process::shared_excess(pid));
            self.shared = Some((Instant::now(), counted_twice.sum()));
        }
        let now = sum.saturating_sub(self.shared.map_or(0, |(_, bytes)| bytes));
        self.most = self.most.max(now);
        now
    }
}
