//! A recording in memory: its records, sorted by the process that they describe.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::schema::*;
use crate::{SUPERVISOR_STREAM, migration};

#[derive(Clone, Debug, Default)]
pub struct Recording {
    pub start: RunStart,
    /// `None` while the program runs, or if the supervisor died.
    pub end: Option<RunEnd>,
    pub machine: Option<Machine>,
    pub sweeps: Vec<Sweep>,
    pub kills: Vec<OutOfMemoryKill>,
    pub blind_spots: Vec<BlindSpot>,
    /// By file.
    pub outlines: BTreeMap<String, Outline>,
    /// By name.
    pub distributions: BTreeMap<String, Distribution>,
    pub configs: Vec<ConfigFile>,
    /// In the order in which they began. A process that calls `exec` has an entry for each probe that it loaded.
    pub processes: Vec<Process>,
    /// Bytes after a cut or damaged record.
    pub unread_bytes: u64,
    /// Its supervisor is running.
    pub is_live: bool,
    /// It was made from a snapshot of PyTorch's allocator, so it has lines but no holders, and events for a clock.
    pub is_snapshot: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Process {
    pub pid: u32,
    pub parent_pid: u32,
    pub began: f64,
    pub seen: Option<ProcessSeen>,
    /// This process's share of the sweeps, with their times.
    pub samples: Vec<(f64, ProcessSample)>,
    pub last_sample: Option<LastSample>,
    pub outside_looks: Vec<OutsideLook>,
    pub probe: Option<ProbeStart>,
    pub blind_spots: Vec<BlindSpot>,
    pub sites: BTreeMap<u32, Site>,
    pub call_paths: BTreeMap<u32, CallPath>,
    pub ticks: Vec<Tick>,
    pub looks: Vec<Look>,
    pub walk_events: Vec<WalkEvent>,
    pub peaks: Vec<Peak>,
    pub failures: Vec<FailedAllocation>,
    pub shared_memory_failure: Option<SharedMemoryFailure>,
    pub milestones: Vec<Milestone>,
    pub cuda: Option<CudaSetup>,
    pub software: Software,
    pub marks: Vec<Mark>,
    pub models: Vec<ModelCensus>,
    pub trace: Vec<TraceEvent>,
    pub traced_functions: Vec<Frame>,
    pub variable_walks: Vec<crate::VariableWalk>,
}

impl Process {
    /// Every Python frame in its records.
    pub fn frames_mut(&mut self) -> impl Iterator<Item = &mut Frame> {
        let of_sites = self.sites.values_mut().flat_map(|site| &mut site.frames);
        let of_paths = self.call_paths.values_mut().flat_map(|path| &mut path.frames);
        let of_loops = self.looks.iter_mut().flat_map(|look| &mut look.loops).flat_map(|loops| &mut loops.frame);
        of_sites.chain(of_paths).chain(of_loops).chain(&mut self.software.sources)
    }
}

#[derive(Default)]
pub(crate) struct Assembler {
    start: Option<RunStart>,
    recording: Recording,
    streams: BTreeMap<u64, Process>,
    seen: Vec<ProcessSeen>,
    outside_looks: Vec<OutsideLook>,
}

impl Assembler {
    pub(crate) fn has_stream(&self, stream: u64) -> bool {
        self.streams.contains_key(&stream)
    }

    pub(crate) fn add(&mut self, record: Record) {
        let Some(body) = record.body else { return };
        match body {
            Body::RunStart(start) => self.start = Some(start),
            Body::RunEnd(end) => self.recording.end = Some(end),
            Body::Machine(machine) => self.recording.machine = Some(machine),
            Body::Software(software) => self.process(record.stream).software.absorb(software),
            Body::Mark(mark) => self.process(record.stream).marks.push(mark),
            Body::ProcessSeen(seen) => self.seen.push(seen),
            Body::Sweep(sweep) => self.recording.sweeps.push(sweep),
            Body::OutsideLook(look) => self.outside_looks.push(look),
            Body::OutOfMemoryKill(kill) => self.recording.kills.push(kill),
            Body::BlindSpot(spot) if record.stream == SUPERVISOR_STREAM => self.recording.blind_spots.push(spot),
            Body::BlindSpot(spot) => self.process(record.stream).blind_spots.push(spot),
            Body::ProbeStart(start) => {
                let process = self.process(record.stream);
                (process.pid, process.parent_pid, process.began) = (start.pid, start.parent_pid, start.time);
                process.probe = Some(start);
            }
            Body::Site(site) => _ = self.process(record.stream).sites.insert(site.id, site),
            Body::CallPath(path) => _ = self.process(record.stream).call_paths.insert(path.id, path),
            Body::Outline(outline) => _ = self.recording.outlines.insert(outline.file.clone(), outline),
            Body::Distribution(it) => _ = self.recording.distributions.insert(it.name.clone(), it),
            Body::ConfigFile(config) => self.recording.configs.push(config),
            Body::Tick(tick) => self.process(record.stream).ticks.push(tick),
            Body::Look(mut look) => {
                migration::add_steps(&mut look.holders);
                self.process(record.stream).looks.push(look);
            }
            Body::WalkEvent(event) => self.process(record.stream).walk_events.push(event),
            Body::ModelCensus(census) => self.process(record.stream).models.push(census),
            Body::Trace(trace) => {
                let process = self.process(record.stream);
                process.trace.extend(trace.events);
                process.traced_functions.extend(trace.functions);
                process.variable_walks.extend(trace.walks);
            }
            Body::SharedMemoryFailure(failure) => self.process(record.stream).shared_memory_failure = Some(failure),
            Body::LastSample(last) => self.process(record.stream).last_sample = Some(last),
            Body::Peak(peak) => self.process(record.stream).peaks.push(peak),
            Body::Milestone(milestone) => self.process(record.stream).milestones.push(milestone),
            Body::CudaSetup(setup) => self.process(record.stream).cuda = Some(setup),
            Body::FailedAllocation(failure) => self.process(record.stream).failures.push(failure),
        }
    }

    fn process(&mut self, stream: u64) -> &mut Process {
        self.streams.entry(stream).or_default()
    }

    pub(crate) fn finish(mut self, unread_bytes: u64) -> Option<Recording> {
        let mut processes: Vec<Process> = self.streams.into_values().collect();
        processes.iter_mut().for_each(migration::add_samples);
        processes.sort_by(|a, b| a.began.total_cmp(&b.began));
        let outer: FxHashMap<u32, u32> =
            self.seen.iter().filter_map(|seen| Some((seen.inner_pid?, seen.pid))).collect();
        for pid in processes.iter_mut().flat_map(|process| [&mut process.pid, &mut process.parent_pid]) {
            *pid = outer.get(pid).copied().unwrap_or(*pid);
        }
        let mut by_pid: FxHashMap<u32, usize> =
            processes.iter().enumerate().map(|(index, process)| (process.pid, index)).collect();
        for seen in self.seen {
            let index = *by_pid.entry(seen.pid).or_insert_with(|| {
                processes.push(Process { pid: seen.pid, parent_pid: seen.parent_pid, ..Process::default() });
                processes.len() - 1
            });
            let process = &mut processes[index];
            process.began = if process.probe.is_some() { process.began.min(seen.time) } else { seen.time };
            process.seen = Some(seen);
        }
        for sweep in &self.recording.sweeps {
            for sample in &sweep.processes {
                if let Some(&index) = by_pid.get(&sample.pid) {
                    processes[index].samples.push((sweep.time, sample.clone()));
                }
            }
        }
        for look in self.outside_looks {
            if let Some(&index) = by_pid.get(&look.pid) {
                processes[index].outside_looks.push(look);
            }
        }
        processes.sort_by(|a, b| a.began.total_cmp(&b.began));
        migration::add_own_dev_shm(&mut self.recording.sweeps);
        migration::add_distributions(&processes, &mut self.recording.distributions);
        Some(Recording { start: self.start?, processes, unread_bytes, ..self.recording })
    }
}
