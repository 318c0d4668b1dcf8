//! Whether memory ran out: in which process, on which device, and how sure that is.

use std::collections::BTreeMap;

use memwhy_record::{Device, FailedAllocation, Limit, LimitKind, OutOfMemoryKill, Process, Recording, Sweep};

use super::progress::{ANY_WORK, busy_ticks};

/// Handling an error and shutting down may take this many ticks that allocate, and this share of those before.
const BUSY_TICKS_TO_FAIL: f64 = 30.0;
const SHARE_OF_WORK_TO_FAIL: f64 = 0.02;
/// A job that has this share of its limit left is at it.
const SHARE_LEFT_AT_LIMIT: f64 = 0.02;
/// A job that would meet its limit within this many more sweeps, at its latest pace, is at it too.
const SWEEPS_TO_LIMIT: u64 = 2;
pub(super) const SIGKILL: i32 = 9;

#[derive(Default)]
pub struct Exhaustion {
    /// The processes that died for lack of memory, or for which Ray killed another.
    pub fatal: BTreeMap<u32, Device>,
    /// Those that a GPU refused, and that went on.
    pub caught: BTreeMap<u32, Device>,
    /// No kill was counted, yet the job vanished at its limit, where the kernel keeps no count or killed memwhy too.
    pub is_inferred: bool,
    /// Of the first kill or failed allocation that was fatal.
    pub time: Option<f64>,
}

impl Exhaustion {
    pub fn of(recording: &Recording) -> Self {
        let inferred = inferred_victim(recording);
        let victims = recording.kills.iter().flat_map(|kill| to_blame(recording, kill)).chain(inferred);
        let mut fatal: BTreeMap<u32, Device> = victims.map(|pid| (pid, Device::HOST)).collect();
        let has_failed = recording.end.as_ref().is_some_and(|end| end.exit_code != Some(0) && !end.left_running);
        let mut caught = BTreeMap::new();
        let last_seen = recording.sweeps.iter().rfind(|sweep| inferred.is_some() && !sweep.processes.is_empty());
        let mut times: Vec<f64> =
            recording.kills.iter().map(|kill| kill.time).chain(last_seen.map(|it| it.time)).collect();
        for process in &recording.processes {
            // A refusal counts if the program failed and that process did little after it.
            let last = process.failures.last().filter(|failure| has_failed && did_little_after(process, failure.time));
            fatal.extend(last.map(|failure| (process.pid, Device(failure.device))));
            times.extend(last.map(|failure| failure.time));
            let on_gpu = process.failures.iter().rfind(|failure| failure.device != Device::HOST.0);
            caught.extend(
                on_gpu.filter(|_| !fatal.contains_key(&process.pid)).map(|it| (process.pid, Device(it.device))),
            );
        }
        // A snapshot has no clock.
        let time = times.into_iter().reduce(f64::min).filter(|_| !fatal.is_empty() && !recording.is_snapshot);
        Self { fatal, caught, is_inferred: inferred.is_some(), time }
    }
}

/// The kernel kills the largest process. Ray kills whichever worker is cheapest to start again, so there the largest is to blame.
pub fn to_blame(recording: &Recording, kill: &OutOfMemoryKill) -> Vec<u32> {
    let is_rays = kill.limit.as_ref().is_some_and(|limit| limit.kind() == LimitKind::Ray);
    let before = recording
        .sweeps
        .iter()
        .rfind(|sweep| is_rays && sweep.processes.iter().any(|it| kill.victims.contains(&it.pid)));
    let largest = before.and_then(|sweep| sweep.processes.iter().max_by_key(|sample| sample.anonymous));
    largest.map_or_else(|| kill.victims.clone(), |sample| vec![sample.pid])
}

/// Whether one of its processes died for lack of memory.
pub fn ran_out_of_memory(recording: &Recording) -> bool {
    !Exhaustion::of(recording).fatal.is_empty()
}

/// The largest process, if the job ended unseen or by SIGKILL with next to no memory left.
fn inferred_victim(recording: &Recording) -> Option<u32> {
    let is_unaccounted = match &recording.end {
        Some(end) => end.kills_uncounted && (end.signal == Some(SIGKILL) || end.exit_code == Some(128 + SIGKILL)),
        None => !recording.is_live,
    };
    let with_limit = |sweep: &'_ Sweep| sweep.limit.clone().filter(|_| !sweep.processes.is_empty());
    let mut latest = recording.sweeps.iter().rev().filter_map(|sweep| Some((sweep, with_limit(sweep)?)));
    let ((sweep, limit), before) = (latest.next()?, latest.next());
    let lost = before.map_or(0, |(_, before): (_, Limit)| before.headroom.saturating_sub(limit.headroom));
    let is_at_limit =
        limit.headroom as f64 <= SHARE_LEFT_AT_LIMIT * limit.bytes as f64 || limit.headroom <= SWEEPS_TO_LIMIT * lost;
    let largest = sweep.processes.iter().max_by_key(|sample| sample.resident)?;
    (is_unaccounted && recording.kills.is_empty() && is_at_limit && !limit.throttles).then_some(largest.pid)
}

fn did_little_after(process: &Process, time: f64) -> bool {
    let busy = busy_ticks(&process.ticks, ANY_WORK);
    let before = busy.before(process.ticks.partition_point(|tick| tick.time < time));
    ((busy.total() - before) as f64) < BUSY_TICKS_TO_FAIL + SHARE_OF_WORK_TO_FAIL * before as f64
}

/// Whether the device has been seen to have room since: the process has gone on to hold far more than it had then.
fn has_expired(process: &Process, failure: &FailedAllocation) -> bool {
    const GROWTH_THAT_SHOWS_ROOM: u64 = 2;
    let level =
        |tick: &memwhy_record::Tick| tick.devices.iter().find(|it| it.of == failure.device).map_or(0, |it| it.highest);
    let (until, after) = process
        .ticks
        .split_at((process.ticks.partition_point(|tick| tick.time < failure.time) + 1).min(process.ticks.len()));
    after.iter().map(level).max() > until.iter().map(|tick| GROWTH_THAT_SHOWS_ROOM * level(tick)).max()
}

/// Whether a refusal that the program caught still describes the device.
pub(super) fn is_recent(process: &Process, failure: &FailedAllocation) -> bool {
    did_little_after(process, failure.time) && !has_expired(process, failure)
}
