//! What Ray does to a node: it names each worker after its task or actor, and kills workers before the kernel would.

use std::collections::{BTreeMap, VecDeque};

use memwhy_record::{Limit, LimitKind};
use memwhy_system::limits::Limits;
use memwhy_system::process::{self, Status};

pub const TITLE_START: &str = "ray::";
const DEFAULT_THRESHOLD: f64 = 0.95;
/// Ray and memwhy read the node's use at different moments, and count its cache a little differently.
const NEAR_SHARE: f64 = 0.02;
const READINGS_KEPT: usize = 4;

pub fn is_title(name: &str) -> bool {
    name.starts_with(TITLE_START)
}

/// The kernel's name for a process has room for 15 bytes of it.
pub fn title(pid: u32, name: &str) -> Option<String> {
    let whole = is_title(name).then(|| process::command(pid).into_iter().next())??;
    Some(whole.to_string_lossy().trim().trim_end_matches("()").to_owned())
}

pub fn is_at_work(name: &str) -> bool {
    is_title(name) && !name.starts_with("ray::IDLE")
}

/// A worker keeps the name of its last task, and an actor that of its last method.
pub fn is_news(known: &str, title: &str) -> bool {
    !known.starts_with(title) && (is_at_work(title) || !is_title(known))
}

pub struct Ray {
    /// `None` if its memory monitor is off.
    threshold: Option<f64>,
    /// Ray takes the higher of the threshold and what leaves this much free.
    least_free: Option<u64>,
    /// The latest headrooms under the threshold, and the threshold in bytes.
    readings: VecDeque<(u64, u64)>,
}

impl Ray {
    pub fn among(alive: &BTreeMap<u32, Status>) -> Option<Self> {
        // A worker's title overwrites its environment. Without the raylet, this process has inherited it from a worker.
        let variables = match alive.iter().find(|(_, status)| status.name == "raylet") {
            Some((&raylet, _)) => process::environment(raylet),
            None => alive.values().any(|status| is_title(&status.name)).then(|| std::env::vars_os().collect())?,
        };
        let number = |name: &str| variables.get(std::ffi::OsStr::new(name))?.to_str()?.parse::<f64>().ok();
        let is_on = number("RAY_memory_monitor_refresh_ms") != Some(0.0);
        let threshold = number("RAY_memory_usage_threshold").unwrap_or(DEFAULT_THRESHOLD);
        Some(Self {
            threshold: (is_on && (0.0..1.0).contains(&threshold)).then_some(threshold),
            least_free: number("RAY_min_memory_free_bytes").filter(|&bytes| bytes >= 0.0).map(|bytes| bytes as u64),
            readings: VecDeque::new(),
        })
    }

    /// Ray counts no swap, and does not see a cgroup below the container's, such as a Slurm job's.
    pub fn limit(&mut self, limits: &Limits) -> Option<Limit> {
        let node = limits.outermost().tightest_in_ram()?;
        let bytes = (self.threshold? * node.bytes as f64) as u64;
        let bytes = bytes.max(self.least_free.map_or(0, |free| node.bytes.saturating_sub(free)));
        let headroom = node.headroom.saturating_sub(node.bytes - bytes);
        self.readings.push_back((headroom, bytes));
        self.readings.drain(..self.readings.len().saturating_sub(READINGS_KEPT));
        Some(Limit { kind: LimitKind::Ray as i32, bytes, headroom, ..Limit::default() })
    }

    /// The kernel's kill has used up the readings so far: a worker that ends after it is not Ray's victim.
    pub fn note_kernels_kill(&mut self) {
        self.readings.clear();
    }

    /// At one of the latest readings; or it would have been by the next, at the pace before.
    pub fn was_at_threshold(&self) -> bool {
        let is_near = |&(headroom, bytes): &(u64, u64)| headroom as f64 <= NEAR_SHARE * bytes as f64;
        let mut steps = self.readings.iter().zip(self.readings.iter().skip(1));
        self.readings.iter().any(is_near) || steps.any(|(before, after)| after.0 <= before.0.saturating_sub(after.0))
    }
}
