//! A recording's processes, with the questions that every rule asks of them.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use memwhy_record::{
    Device, FailedAllocation, GpuCensus, Limit, LimitKind, Look, LookReason, Phase, Process, Recording, Site,
    SiteBytes, Tick,
};

use crate::{Cause, Finding, HostLimit, Outcome, Place, Severity, Thresholds};

/// A process that came and went sooner than this, unexamined, is left out of the report.
const SHORTEST_LIFE: f64 = 2.0;
const SIGKILL: i32 = 9;

pub struct Run<'a> {
    pub recording: &'a Recording,
    pub thresholds: Thresholds,
    pub outcome: Outcome,
    pub limit: Option<&'a Limit>,
    /// The processes that ran out of memory, and on which device.
    exhausted: BTreeMap<u32, Device>,
    /// Of the process last asked about. Each holder asks for its sites' levels, and a long run has thousands of ticks.
    indexed: RefCell<Option<(*const Process, LevelsBySite)>>,
}

/// Each site's ticks, by index, with its lowest and highest level in them.
type LevelsBySite = BTreeMap<u32, Vec<(usize, u64, u64)>>;

fn levels_by_site(ticks: &[Tick]) -> LevelsBySite {
    let mut by_site = LevelsBySite::new();
    for (index, tick) in ticks.iter().enumerate() {
        for level in &tick.sites {
            by_site.entry(level.of).or_default().push((index, level.lowest, level.highest));
        }
    }
    by_site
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
            let last_refusal =
                process.failures.last().filter(|failure| last_seen(process) - failure.time < 3.0 + 0.02 * failure.time);
            exhausted.extend(last_refusal.map(|failure| (process.pid, Device(failure.device))));
        }
        let out_of_memory = exhausted.values().max().map(Device::to_string);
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
        Self { recording, thresholds, outcome, limit, exhausted, indexed: RefCell::default() }
    }

    pub fn processes(&self) -> impl Iterator<Item = Observed<'_>> {
        let first = self.recording.processes.first().map(|process| process.pid);
        let matters = move |process: &&Process| {
            Some(process.pid) == first
                || !process.looks.is_empty()
                || self.exhausted.contains_key(&process.pid)
                || last_seen(process) - process.began >= SHORTEST_LIFE && !process.outside_looks.is_empty()
        };
        self.recording.processes.iter().filter(matters).map(|process| Observed { run: self, process })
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

fn last_seen(process: &Process) -> f64 {
    let inside = process.ticks.last().map(|tick| tick.time);
    inside.or(process.samples.last().map(|&(time, _)| time)).unwrap_or(process.began)
}

#[derive(Clone, Copy)]
pub struct Observed<'a> {
    pub run: &'a Run<'a>,
    pub process: &'a Process,
}

impl<'a> Observed<'a> {
    pub fn thresholds(&self) -> Thresholds {
        self.run.thresholds
    }

    /// When the process was last seen at work.
    pub fn end(&self) -> f64 {
        last_seen(self.process)
    }

    /// When the program's own work began: the first time that something other than an import held memory.
    pub fn work_began(&self) -> f64 {
        let at_work =
            |tick: &&Tick| tick.sites.iter().any(|level| level.highest >= 2 << 20 && !self.is_import(level.of));
        self.process.ticks.iter().find(at_work).map_or(self.process.began, |tick| tick.time)
    }

    /// A time with the pauses for walks left out, since nothing grows during one.
    pub fn running_time(&self, time: f64) -> f64 {
        time - self.process.looks.iter().map(|look| (time - look.time).min(look.pause).max(0.0)).sum::<f64>()
    }

    pub fn is_forked(&self) -> bool {
        self.process.probe.as_ref().is_some_and(|probe| probe.forked)
    }

    pub fn ran_out_on(&self, device: Device) -> bool {
        self.run.exhausted.get(&self.process.pid) == Some(&device)
    }

    /// Running out is a problem unless the program recovered, as a search for the largest batch does.
    pub fn severity_of_running_out(&self) -> Severity {
        if self.run.outcome.succeeded() && !self.run.outcome.killed_for_memory {
            Severity::Note
        } else {
            Severity::Problem
        }
    }

    /// The last look taken as a GPU refused a request, with that request and that GPU.
    pub fn gpu_post_mortem(&self) -> Option<(&'a FailedAllocation, &'a Look, &'a GpuCensus)> {
        let looks = &self.process.looks;
        let look = looks.iter().rfind(|look| look.reason() == LookReason::FailedAllocation).or(looks.last())?;
        let failure = self
            .process
            .failures
            .iter()
            .rfind(|failure| failure.time <= look.time && self.ran_out_on(Device(failure.device)))?;
        Some((failure, look, look.gpus.iter().find(|gpu| gpu.device == failure.device)?))
    }

    /// A rank's workers inherit its variables, and are not ranks themselves.
    pub fn rank(&self) -> Option<u32> {
        let rank_of = |process: &Process| process.probe.as_ref()?.rank;
        let parent = self.run.recording.processes.iter().find(|process| process.pid == self.process.parent_pid);
        rank_of(self.process).filter(|&rank| parent.and_then(rank_of) != Some(rank))
    }

    /// The looks that include a heap walk, oldest first.
    pub fn walks(&self) -> impl DoubleEndedIterator<Item = &'a Look> + use<'a> {
        self.process.looks.iter().filter(|look| look.objects > 0)
    }

    /// The last look before the program tore itself down. By exit a `main()` has returned and freed its locals.
    pub fn last_look(&self) -> Option<&'a Look> {
        let held = |look: &Look| {
            look.holders
                .iter()
                .filter(|holder| holder.parent.is_none())
                .flat_map(|root| &root.holdings)
                .map(|holding| holding.bytes)
                .sum::<u64>()
        };
        match self.process.looks.as_slice() {
            [.., before, last] if last.reason() == LookReason::Exit => {
                let tracked = |tick: &Tick| tick.devices.iter().map(|level| level.lowest).sum::<u64>();
                // In a quick rise the level of a second ago is far below what the look before saw.
                let teardown_began = (self.end() - 1.0f64.max(0.02 * self.end())).max(before.time);
                let shortly_before = self.tick_at(teardown_began).map_or(0, tracked);
                let lost = shortly_before.saturating_sub(self.process.ticks.last().map_or(0, tracked));
                let missing = held(before).saturating_sub(held(last));
                Some(if missing > held(before) / 5 && lost >= missing / 2 { before } else { last })
            }
            looks => looks.last(),
        }
    }

    /// The tick whose interval includes `time`, or else the nearest.
    pub fn tick_at(&self, time: f64) -> Option<&'a Tick> {
        let ticks = &self.process.ticks;
        ticks.get(ticks.partition_point(|tick| tick.time < time)).or(ticks.last())
    }

    pub fn site(&self, id: u32) -> Option<&'a Site> {
        self.process.sites.get(&id)
    }

    pub fn is_import(&self, id: u32) -> bool {
        self.site(id).is_some_and(|site| site.phase() == Phase::Import)
    }

    pub fn is_in_forward(&self, id: u32) -> bool {
        self.site(id).is_some_and(|site| site.phase() == Phase::Forward)
    }

    /// The innermost frame in the user's own code. For a program that is itself an installed package, the innermost
    /// outside the numerical libraries.
    pub fn place_of(&self, id: u32) -> Option<Place> {
        let frames = &self.site(id)?.frames;
        let is_application = |file: &str| {
            let package = file.split_once("-packages/").map(|(_, inside)| inside);
            package.is_some_and(|inside| !inside.starts_with("torch/") && !inside.starts_with("numpy/"))
                || file == "<string>"
        };
        frames
            .iter()
            .find(|frame| frame.own)
            .or_else(|| frames.iter().find(|frame| is_application(&frame.file)))
            .map(Place::from)
    }

    /// The place that allocated most of some bytes.
    pub fn main_place(&self, sites: impl IntoIterator<Item = SiteBytes>) -> Option<Place> {
        let mut by_place: BTreeMap<Place, u64> = BTreeMap::new();
        for site in sites.into_iter().filter(|site| !self.is_import(site.site)) {
            if let Some(place) = self.place_of(site.site) {
                *by_place.entry(place).or_default() += site.bytes;
            }
        }
        by_place.into_iter().max_by_key(|&(_, bytes)| bytes).map(|(place, _)| place)
    }

    /// For each tick: when its interval began, and the sums of the sites' lowest and highest levels in it.
    pub fn levels(&self, sites: &BTreeSet<u32>) -> impl Iterator<Item = (f64, u64, u64)> + use<> {
        let ticks = &self.process.ticks;
        let starts = [self.process.began].into_iter().chain(ticks.iter().map(|tick| tick.time));
        let mut sums: Vec<_> = starts.take(ticks.len()).map(|start| (start, 0u64, 0u64)).collect();
        let mut indexed = self.run.indexed.borrow_mut();
        indexed.take_if(|(process, _)| !std::ptr::eq(*process, self.process));
        let (_, by_site) = indexed.get_or_insert_with(|| (self.process, levels_by_site(ticks)));
        for &(tick, lowest, highest) in sites.iter().filter_map(|site| by_site.get(site)).flatten() {
            let sum = &mut sums[tick];
            (sum.1, sum.2) = (sum.1.saturating_add(lowest), sum.2.saturating_add(highest));
        }
        sums.into_iter()
    }

    /// All that the process has on a device at a look.
    pub fn total_on(&self, device: Device, look: &Look) -> u64 {
        if let Some(gpu) = look.gpus.iter().find(|gpu| gpu.device == device.0) {
            return gpu.reported.unwrap_or(gpu.reserved);
        }
        match &look.census {
            Some(census) if device == Device::HOST => census.resident,
            _ => self
                .tick_at(look.time)
                .iter()
                .flat_map(|tick| &tick.devices)
                .find(|level| level.of == device.0)
                .map_or(0, |level| level.highest),
        }
    }

    pub fn is_waste(&self, bytes: u64, total: u64) -> bool {
        bytes >= self.thresholds().waste && bytes as f64 >= self.thresholds().waste_share * total as f64
    }

    /// A finding for a rule to fill in.
    pub fn finding(&self, cause: &'static Cause, severity: Severity, device: Device, bytes: u64) -> Finding {
        Finding {
            cause,
            severity,
            pid: self.process.pid,
            node: self.run.recording.start.host_name.clone(),
            device,
            bytes,
            error_bytes: None,
            holder: None,
            allocated_at: None,
            summary: String::new(),
            why: String::new(),
            fix: String::new(),
            bytes_per_second: None,
            seconds_to_limit: None,
            members: None,
            evidence: Vec::new(),
            also_in: Vec::new(),
        }
    }
}
