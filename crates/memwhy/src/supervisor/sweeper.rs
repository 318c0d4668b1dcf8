//! Reads `/proc` and the cgroup for the whole process tree, less often as that costs more.

use std::collections::BTreeMap;
use std::time::Duration;

use memwhy_record::{Body, Clock, Limit, OutOfMemoryKill, OutsideLook, ProcessSample, ProcessSeen, Sweep};
use memwhy_system::limits::Limits;
use memwhy_system::{maps, process, shared_files};
use nix::time::ClockId;
use nix::unistd::Pid;

use super::cpu_seconds;
use super::ray::{self, Ray};

/// A child is recorded once it has lived this long, so that thousands of brief ones leave no trace.
const WORTH_RECORDING: f64 = 1.0;
/// A launcher's script becomes its program within this time. Later names are not followed, since some change often.
const TIME_TO_EXEC: f64 = 10.0;
/// A reading is followed by a rest this many times as long as its CPU time.
const REST_FACTOR: f64 = 200.0;
/// Over the whole run, each kind of costly reading rests this many times as long.
const COSTLY_REST_FACTOR: f64 = 300.0;
/// CPU seconds that each kind of costly reading may take beyond its share, so that a short run gets some.
const HEAD_START: f64 = 0.1;
/// The kernel counts a kill just before its victim dies.
const TIME_TO_DIE: f64 = 2.0;
/// A page for each of a few hundred tensors.
const NOTABLE_DEV_SHM: u64 = 1 << 20;
/// A worker of Ray's takes the name of each task that it runs.
const MOST_RENAMINGS: u32 = 1000;
const KILLED_BY_SIGKILL: u8 = 128 + 9;

#[derive(Default)]
struct Watched {
    first_seen: f64,
    /// The name under which it has been recorded.
    recorded: Option<String>,
    resident: u64,
    /// It is one that memwhy was pointed at, so it is recorded however brief it is.
    is_adopted: bool,
    renamings: u32,
    /// When its mappings were last read, and its size then.
    looked: Option<(f64, u64)>,
}

/// When a kind of reading for which the kernel visits every page may next be taken.
#[derive(Default)]
struct Allowance {
    spent: f64,
    next: f64,
}

impl Allowance {
    fn spend(&mut self, cost: f64, now: f64) {
        self.spent += cost;
        let rest = (REST_FACTOR * cost).min(0.5 + now / 4.0);
        self.next = (now + rest).max(COSTLY_REST_FACTOR * (self.spent - HEAD_START));
    }
}

fn cpu_milliseconds(pid: u32) -> Option<u64> {
    let time = ClockId::pid_cpu_clock_id(Pid::from_raw(pid as i32)).ok()?.now().ok()?;
    Some(Duration::from(time).as_millis() as u64)
}

pub struct Sweeper {
    clock: Clock,
    watched: BTreeMap<u32, Watched>,
    /// The first process to be adopted. Its cgroup is the job's.
    root: u32,
    /// Its status tells whether it was killed.
    child: Option<u32>,
    victims: Vec<u32>,
    ray: Option<Ray>,
    limits: Option<Limits>,
    last_limit: Option<Limit>,
    kills: Option<u64>,
    /// When the count of kills last rose, until a victim is found.
    kill_noticed: Option<f64>,
    next_sweep: f64,
    totals: Allowance,
    looks: Allowance,
    shared: Allowance,
    least_dev_shm: u64,
    is_newcomers_turn: bool,
}

impl Sweeper {
    pub fn new(clock: Clock) -> Self {
        let limits = Limits::of(std::process::id());
        let (kills, last_limit) = (limits.as_ref().and_then(Limits::kills), limits.as_ref().and_then(Limits::tightest));
        Self {
            clock,
            watched: BTreeMap::new(),
            root: 0,
            child: None,
            victims: Vec::new(),
            ray: None,
            limits,
            last_limit,
            kills,
            kill_noticed: None,
            next_sweep: 0.01,
            totals: Allowance::default(),
            looks: Allowance::default(),
            shared: Allowance::default(),
            least_dev_shm: u64::MAX,
            is_newcomers_turn: false,
        }
    }

    pub fn adopt(&mut self, pid: u32) {
        self.root = if self.root == 0 { pid } else { self.root };
        self.watched.entry(pid).or_insert(Watched { first_seen: self.clock.now(), ..Watched::default() }).is_adopted =
            true;
    }

    pub fn adopt_child(&mut self, pid: u32) {
        self.adopt(pid);
        self.child = Some(pid);
    }

    /// Those that were alive at the last sweep, each with the seconds for which it has been known.
    pub fn known(&self) -> impl Iterator<Item = (u32, f64)> {
        let now = self.clock.now();
        self.watched.iter().map(move |(&pid, watched)| (pid, now - watched.first_seen))
    }

    pub fn was_killed(&self, pid: u32) -> bool {
        self.victims.contains(&pid)
    }

    pub fn counts_kills(&self) -> bool {
        self.kills.is_some()
    }

    pub fn seconds_until_due(&self) -> f64 {
        self.next_sweep - self.clock.now()
    }

    /// Gives what it noticed, and the sweep itself. Costly readings give way when `is_wanted_elsewhere`.
    pub fn sweep(&mut self, is_wanted_elsewhere: impl Fn() -> bool) -> (Vec<Body>, Sweep) {
        let (time, began, root, child) = (self.clock.now(), cpu_seconds(), self.root, self.child);
        let mut bodies = Vec::new();
        // A launcher may move the program into a cgroup of its own.
        if let Some(limits) =
            Limits::of(root).filter(|limits| Some(limits) != self.limits.as_ref() && process::status(root).is_some())
        {
            (self.kills, self.limits) = (limits.kills(), Some(limits));
        }
        // Known processes are roots too: one whose parent has died is still part of the job.
        let known: Vec<u32> = self.watched.keys().copied().collect();
        let family = process::tree(&known).into_iter().filter(|&pid| pid != std::process::id());
        let mut alive: BTreeMap<u32, process::Status> =
            family.filter_map(|pid| Some((pid, process::status(pid)?))).collect();
        // Below a program that adopts orphans, the supervisor's parent is memwhy's too.
        let parent = std::os::unix::process::parent_id();
        alive.retain(|&pid, status| pid != parent || status.name != "memwhy");
        let is_gone = |pid| Some(pid) != child && !alive.contains_key(&pid);
        self.ray = self.ray.take().or_else(|| Ray::among(&alive));
        let kernels = self.limits.as_ref().and_then(Limits::tightest);
        let rays = self.ray.as_mut().and_then(|ray| ray.limit(self.limits.as_ref()?));
        bodies.extend(self.check_for_kill(is_gone).or_else(|| self.check_for_rays_kill(is_gone, &rays)));
        let limit = rays.into_iter().chain(kernels).min_by_key(|limit| limit.headroom);
        self.watched.retain(|&pid, _| !is_gone(pid));

        let mut samples = Vec::new();
        for (pid, status) in alive {
            let watched = self.watched.entry(pid).or_insert(Watched { first_seen: time, ..Watched::default() });
            watched.resident = status.sample.resident;
            let age = time - watched.first_seen;
            let name = ray::title(pid, &status.name).unwrap_or(status.name);
            let is_news = match &watched.recorded {
                None => watched.is_adopted || age >= WORTH_RECORDING,
                Some(known) if ray::is_title(&name) => ray::is_news(known, &name) && watched.renamings < MOST_RENAMINGS,
                Some(known) => *known != name && age < TIME_TO_EXEC,
            };
            if is_news {
                (watched.recorded, watched.renamings) = (Some(name.clone()), watched.renamings + 1);
                let (time, descriptor_limit) = (watched.first_seen, process::descriptor_limit(pid));
                bodies.push(Body::ProcessSeen(ProcessSeen {
                    time,
                    pid,
                    parent_pid: status.parent_pid,
                    name: super::privacy::process_name(pid, &name),
                    descriptor_limit,
                    inner_pid: Some(process::inner_pid(pid)).filter(|&inner| inner != pid),
                }));
            }
            if watched.recorded.is_some() {
                samples.push(ProcessSample { cpu_milliseconds: cpu_milliseconds(pid), ..status.sample });
            }
        }
        self.last_limit = limit;
        let (dev_shm_used, dev_shm_size) = shared_files::usage();
        let rest = (REST_FACTOR * (cpu_seconds() - began)).min(0.2 + time / 20.0);
        self.next_sweep = time + (time / 200.0).clamp(0.1, 5.0).max(rest);

        let own_dev_shm = self.read_shared_files(&mut samples, dev_shm_used);
        self.add_costly_readings(&mut samples, &is_wanted_elsewhere);
        if !is_wanted_elsewhere() {
            bodies.extend(self.look_at_one(&samples));
        }
        (
            bodies,
            Sweep { time, processes: samples, limit: self.last_limit.clone(), dev_shm_used, dev_shm_size, own_dev_shm },
        )
    }

    /// Gives the bytes of all the job's files in `/dev/shm`.
    fn read_shared_files(&mut self, samples: &mut [ProcessSample], dev_shm_used: u64) -> Option<u64> {
        self.least_dev_shm = self.least_dev_shm.min(dev_shm_used);
        if dev_shm_used - self.least_dev_shm < NOTABLE_DEV_SHM || self.clock.now() < self.shared.next {
            return None;
        }
        let (began, pids) = (cpu_seconds(), self.watched.keys().copied().collect::<Vec<_>>());
        let mut files = shared_files::named_after(&pids);
        for pid in pids {
            let open = shared_files::open_in(pid);
            if let Some(sample) = samples.iter_mut().find(|sample| sample.pid == pid && !open.is_empty()) {
                (sample.shared_files, sample.descriptor_limit) =
                    (Some(open.len() as u32), process::descriptor_limit(pid));
            }
            files.extend(open);
        }
        self.shared.spend(cpu_seconds() - began, self.clock.now());
        Some(files.values().sum())
    }

    fn add_costly_readings(&mut self, samples: &mut [ProcessSample], is_wanted_elsewhere: impl Fn() -> bool) {
        let (began, is_tree) = (cpu_seconds(), samples.len() > 1);
        let pids: Vec<u32> = self.watched.keys().copied().collect();
        let has_copy = || is_tree && process::has_copy(&pids);
        if self.clock.now() >= self.totals.next && !has_copy() {
            let mut measured = samples.to_vec();
            for sample in measured.iter_mut().take_while(|_| !is_wanted_elsewhere()) {
                if is_tree {
                    process::measure_sharing(sample);
                }
                sample.descriptors = process::open_descriptors(sample.pid);
            }
            (!has_copy()).then(|| samples.swap_with_slice(&mut measured));
            self.totals.spend(cpu_seconds() - began, self.clock.now());
        }
    }

    /// Reads the mappings of the process that has grown most since they were last read. Every other turn
    /// goes to one that has had none, or a process that keeps growing would take them all.
    fn look_at_one(&mut self, samples: &[ProcessSample]) -> Option<Body> {
        let time = Some(self.clock.now()).filter(|&now| now >= self.looks.next)?;
        let began = cpu_seconds();
        let growth = |sample: &ProcessSample| {
            let looked = self.watched[&sample.pid].looked;
            let (then, size) = looked.unwrap_or((0.0, 0));
            let is_due = sample.resident > size + size / 8 || time > 2.0 * then && sample.resident >= size;
            is_due.then(|| (self.is_newcomers_turn && looked.is_none(), sample.resident - size, sample.pid))
        };
        let (.., pid) = samples.iter().filter_map(growth).max()?;
        self.is_newcomers_turn = !self.is_newcomers_turn;
        let census = maps::measured_mappings(pid).ok().map(|mappings| maps::outside_census(&mappings));
        let watched = self.watched.get_mut(&pid)?;
        watched.looked = Some((time, watched.resident));
        self.looks.spend(cpu_seconds() - began, self.clock.now());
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
        self.ray.iter_mut().for_each(Ray::note_kernels_kill);
        let kernels = self.ray.as_ref().and_then(|_| self.limits.as_ref()?.tightest());
        Some(self.kill_of(victim, kernels.or(self.last_limit.clone())))
    }

    /// Ray keeps no count. A worker that was at work and vanishes at Ray's threshold is taken to be its victim.
    fn check_for_rays_kill(&mut self, is_gone: impl Fn(u32) -> bool, limit: &Option<Limit>) -> Option<Body> {
        self.ray.as_ref().filter(|ray| ray.was_at_threshold())?;
        let is_victim = |&(&pid, watched): &(&u32, &Watched)| {
            is_gone(pid) && watched.recorded.as_deref().is_some_and(ray::is_at_work)
        };
        let (&victim, _) = self.watched.iter().find(is_victim)?;
        Some(self.kill_of(victim, limit.clone()))
    }

    fn kill_of(&mut self, victim: u32, limit: Option<Limit>) -> Body {
        self.victims.push(victim);
        Body::OutOfMemoryKill(OutOfMemoryKill { time: self.clock.now(), victims: vec![victim], limit })
    }

    pub fn last_look_for_kill(&mut self) -> Option<Body> {
        self.check_for_kill(|pid| process::status(pid).is_none())
    }

    pub fn last_words(&mut self, root: u32, exit_code: u8) -> Option<Body> {
        self.check_for_kill(|pid| {
            if pid == root { exit_code == KILLED_BY_SIGKILL } else { exit_code != 0 && process::status(pid).is_none() }
        })
    }
}
