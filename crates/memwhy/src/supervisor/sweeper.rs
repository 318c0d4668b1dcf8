//! Reads `/proc` and the cgroup for the whole process tree, less often as that costs more.

use std::collections::BTreeMap;

use memwhy_record::{Body, Clock, Limit, OutOfMemoryKill, OutsideLook, ProcessSample, ProcessSeen, Sweep};
use memwhy_system::limits::Limits;
use memwhy_system::{maps, process};

/// A child is recorded once it has lived this long, so that thousands of brief ones leave no trace.
const WORTH_RECORDING: f64 = 1.0;
/// Each of the three kinds of reading waits this many times as long as it took.
const REST_FACTOR: f64 = 160.0;
/// The kernel counts a kill just before its victim dies.
const TIME_TO_DIE: f64 = 2.0;
const KILLED_BY_SIGKILL: u8 = 128 + 9;

struct Watched {
    first_seen: f64,
    recorded: bool,
    resident: u64,
    /// When its mappings were last read, and its size then.
    looked: Option<(f64, u64)>,
}

pub struct Sweeper {
    clock: Clock,
    watched: BTreeMap<u32, Watched>,
    limits: Option<Limits>,
    last_limit: Option<Limit>,
    kills: Option<u64>,
    /// When the count of kills last rose, until a victim is found.
    kill_noticed: Option<f64>,
    next_sweep: f64,
    next_costly: f64,
    next_look: f64,
}

impl Sweeper {
    pub fn new(clock: Clock) -> Self {
        let limits = Limits::of(std::process::id());
        let (kills, last_limit) = (limits.as_ref().and_then(Limits::kills), limits.as_ref().and_then(Limits::tightest));
        Self {
            clock,
            watched: BTreeMap::new(),
            limits,
            last_limit,
            kills,
            kill_noticed: None,
            next_sweep: 0.01,
            next_costly: 0.0,
            next_look: 0.0,
        }
    }

    pub fn seconds_until_due(&self) -> f64 {
        self.next_sweep - self.clock.now()
    }

    pub fn sweep(&mut self, root: u32) -> Vec<Body> {
        let time = self.clock.now();
        let mut bodies = Vec::new();
        // A launcher may move the program into a cgroup of its own.
        if let Some(limits) =
            Limits::of(root).filter(|limits| Some(limits) != self.limits.as_ref() && process::status(root).is_some())
        {
            (self.kills, self.limits) = (limits.kills(), Some(limits));
        }
        // Known processes are roots too: one whose parent has died is still part of the job.
        let known: Vec<u32> =
            [root].into_iter().chain(self.watched.keys().copied().filter(|&pid| pid != root)).collect();
        let alive: BTreeMap<u32, process::Status> =
            process::tree(&known).into_iter().filter_map(|pid| Some((pid, process::status(pid)?))).collect();
        bodies.extend(self.check_for_kill(|pid| pid != root && !alive.contains_key(&pid)));
        self.watched.retain(|pid, _| alive.contains_key(pid) || *pid == root);

        let mut samples = Vec::new();
        for (pid, status) in alive {
            let watched = self.watched.entry(pid).or_insert(Watched {
                first_seen: time,
                recorded: false,
                resident: 0,
                looked: None,
            });
            watched.resident = status.sample.resident;
            if !watched.recorded && (pid == root || time - watched.first_seen >= WORTH_RECORDING) {
                watched.recorded = true;
                let (time, descriptor_limit) = (watched.first_seen, process::descriptor_limit(pid));
                bodies.push(Body::ProcessSeen(ProcessSeen {
                    time,
                    pid,
                    parent_pid: status.parent_pid,
                    name: status.name,
                    descriptor_limit,
                }));
            }
            samples.extend(watched.recorded.then_some(status.sample));
        }
        self.last_limit = self.limits.as_ref().and_then(Limits::tightest);
        let (dev_shm_used, dev_shm_size) = process::dev_shm();
        self.next_sweep =
            time + (time / 200.0).clamp(0.1, 5.0).max((REST_FACTOR * (self.clock.now() - time)).min(0.2 + time / 20.0));

        self.add_costly_readings(&mut samples);
        bodies.extend(self.look_at_one(&samples));
        bodies.push(Body::Sweep(Sweep {
            time,
            processes: samples,
            limit: self.last_limit.clone(),
            dev_shm_used,
            dev_shm_size,
        }));
        bodies
    }

    /// When the next reading of a kind may begin, after one that began at `began`. A short run cannot wait for long.
    fn rest_until(&self, began: f64) -> f64 {
        let now = self.clock.now();
        now + (REST_FACTOR * (now - began)).min(0.5 + now / 4.0)
    }

    fn add_costly_readings(&mut self, samples: &mut [ProcessSample]) {
        let (began, is_tree) = (self.clock.now(), samples.len() > 1);
        if began >= self.next_costly {
            for sample in samples {
                sample.proportional = is_tree.then(|| process::proportional_size(sample.pid)).flatten();
                sample.descriptors = process::open_descriptors(sample.pid);
            }
            self.next_costly = self.rest_until(began);
        }
    }

    /// Reads the mappings of the process that has grown most since they were last read.
    fn look_at_one(&mut self, samples: &[ProcessSample]) -> Option<Body> {
        let time = Some(self.clock.now()).filter(|&now| now >= self.next_look)?;
        let growth = |sample: &ProcessSample| {
            let (then, size) = self.watched[&sample.pid].looked.unwrap_or((0.0, 0));
            let is_due = sample.resident > size + size / 8 || time > 2.0 * then && sample.resident >= size;
            is_due.then(|| (sample.resident - size, sample.pid))
        };
        let (_, pid) = samples.iter().filter_map(growth).max()?;
        let census = maps::measured_mappings(pid).ok().map(|mappings| maps::outside_census(&mappings));
        let watched = self.watched.get_mut(&pid)?;
        watched.looked = Some((time, watched.resident));
        self.next_look = self.rest_until(time);
        Some(Body::OutsideLook(OutsideLook { time, pid, census: Some(census.filter(|census| census.resident > 0)?) }))
    }

    /// The count may be shared with other jobs, so a rise matters only if a process of this one vanishes with it.
    fn check_for_kill(&mut self, is_gone: impl Fn(u32) -> bool) -> Option<Body> {
        let (time, kills) = (self.clock.now(), self.limits.as_ref().and_then(Limits::kills));
        if kills > self.kills {
            (self.kills, self.kill_noticed) = (kills, Some(time));
        }
        self.kill_noticed.filter(|noticed| time - noticed < TIME_TO_DIE + time / 100.0)?;
        // The kernel picks the largest; the others went because it did.
        let (&victim, _) =
            self.watched.iter().filter(|(pid, _)| is_gone(**pid)).max_by_key(|(_, watched)| watched.resident)?;
        self.kill_noticed = None;
        Some(Body::OutOfMemoryKill(OutOfMemoryKill { time, victims: vec![victim], limit: self.last_limit.clone() }))
    }

    pub fn last_words(&mut self, root: u32, exit_code: u8) -> Option<Body> {
        self.watched.entry(root).or_insert(Watched { first_seen: 0.0, recorded: false, resident: 0, looked: None });
        self.check_for_kill(|pid| {
            if pid == root { exit_code == KILLED_BY_SIGKILL } else { exit_code != 0 && process::status(pid).is_none() }
        })
    }
}
