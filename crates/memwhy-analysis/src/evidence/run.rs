//! One node's recording as a whole: how it ended, and which of its processes matter.

use std::collections::BTreeMap;

use memwhy_record::{Device, Limit, LimitKind, Process, Recording};
use memwhy_report::{HostLimit, Outcome, TreeTotal};

use super::observed::{Index, Observed};
use super::progress::{ANY_WORK, busy_ticks};
use crate::Thresholds;

/// A process that came and went sooner than this, unexamined, is left out of the report.
const SHORTEST_LIFE: f64 = 2.0;
/// Handling an error and shutting down may take this many ticks that allocate, and this share of those before.
const BUSY_TICKS_TO_FAIL: f64 = 30.0;
const SHARE_OF_WORK_TO_FAIL: f64 = 0.02;
const SIGKILL: i32 = 9;

pub struct Run<'a> {
    pub recording: &'a Recording,
    pub thresholds: Thresholds,
    pub outcome: Outcome,
    pub limit: Option<&'a Limit>,
    /// The processes that ran out of memory, and on which device.
    pub(super) exhausted: BTreeMap<u32, Device>,
    /// One for each of the recording's processes.
    indexes: Vec<Index>,
}

impl<'a> Run<'a> {
    pub fn new(recording: &'a Recording, thresholds: Thresholds) -> Self {
        let end = recording.end.as_ref();
        let failed = end.is_none_or(|end| end.exit_code != Some(0));
        let kill = recording.kills.last();
        let mut exhausted: BTreeMap<u32, Device> =
            recording.kills.iter().flat_map(|kill| &kill.victims).map(|&pid| (pid, Device::HOST)).collect();
        // A refusal counts if the program failed and that process did little after it.
        for process in recording.processes.iter().filter(|_| failed && end.is_some()) {
            let last_refusal = process.failures.last().filter(|failure| did_little_after(process, failure.time));
            exhausted.extend(last_refusal.map(|failure| (process.pid, Device(failure.device))));
        }
        let out_of_memory = exhausted.values().max().copied();
        // An error that was caught still gets its post-mortem.
        for process in &recording.processes {
            if let Some(failure) = process.failures.iter().rfind(|failure| failure.device != Device::HOST.0) {
                exhausted.entry(process.pid).or_insert(Device(failure.device));
            }
        }
        let last_sweeps = || recording.sweeps.iter().rev().filter(|sweep| !sweep.processes.is_empty());
        let limit =
            kill.and_then(|kill| kill.limit.as_ref()).or_else(|| last_sweeps().find_map(|sweep| sweep.limit.as_ref()));
        let outcome = Outcome {
            exit_code: end.and_then(|end| end.exit_code),
            signal: end.and_then(|end| end.signal),
            out_of_memory,
            finished: end.is_some(),
            seconds: end.map_or_else(|| recording.processes.iter().map(last_seen).fold(0.0, f64::max), |end| end.time),
            limit: limit.map(|limit| HostLimit {
                kind: if limit.kind() == LimitKind::Machine { "machine" } else { "cgroup" },
                bytes: limit.bytes,
            }),
            killed_for_memory: kill.is_some(),
        };
        Self {
            recording,
            thresholds,
            outcome,
            limit,
            exhausted,
            indexes: recording.processes.iter().map(|_| Index::default()).collect(),
        }
    }

    /// The processes that are worth reporting on.
    pub fn processes(&self) -> impl Iterator<Item = Observed<'_>> {
        let first = self.recording.processes.first().map(|process| process.pid);
        let matters = move |process: &Process| {
            Some(process.pid) == first
                || !process.looks.is_empty()
                || self.exhausted.contains_key(&process.pid)
                || last_seen(process) - process.began >= SHORTEST_LIFE && !process.outside_looks.is_empty()
        };
        let all = self.recording.processes.iter().zip(&self.indexes);
        all.filter(move |(process, _)| matters(process)).map(|(process, index)| Observed { run: self, process, index })
    }

    /// `None` unless several processes were measured together.
    pub fn tree_total(&self) -> Option<TreeTotal> {
        let recording = self.recording;
        let totals = recording.sweeps.iter().filter(|sweep| sweep.processes.len() > 1).filter_map(|sweep| {
            Some((
                sweep.processes.iter().map(|sample| sample.proportional).sum::<Option<u64>>()?,
                sweep.processes.len(),
            ))
        });
        totals.max().map(|(proportional_bytes, processes)| TreeTotal {
            node: recording.start.host_name.clone(),
            processes,
            proportional_bytes,
        })
    }

    pub fn has_expandable_segments(&self) -> bool {
        let settings = self.recording.start.variables.iter().filter(|variable| variable.name.ends_with("ALLOC_CONF"));
        settings
            .filter_map(|variable| variable.value.as_ref())
            .any(|value| value.replace(' ', "").contains("expandable_segments:True"))
    }

    /// Ended by SIGKILL with no sign that the kernel did it.
    pub fn was_killed_by_someone(&self) -> bool {
        self.outcome.signal == Some(SIGKILL) && !self.outcome.killed_for_memory
    }
}

fn did_little_after(process: &Process, time: f64) -> bool {
    let busy = busy_ticks(&process.ticks, ANY_WORK);
    let before = busy.before(process.ticks.partition_point(|tick| tick.time < time));
    ((busy.total() - before) as f64) < BUSY_TICKS_TO_FAIL + SHARE_OF_WORK_TO_FAIL * before as f64
}

pub(super) fn last_seen(process: &Process) -> f64 {
    let inside = process.ticks.last().map(|tick| tick.time);
    inside.or(process.samples.last().map(|&(time, _)| time)).unwrap_or(process.began)
}
