//! How much RAM a job took at its peak, as a limit counts it: anonymous and shared memory, each page once, and no
//! mapped files, since the kernel drops those before it kills.
//!
//! Sweeps give the total at their own moments. What came between two of them, or after the last, is known from the
//! kernel's high-water mark of each process.

use std::collections::BTreeMap;

use memwhy_record::{LookReason, Origin, Process, ProcessSample, Recording, Region, Sweep};
use memwhy_report::TreeTotal;

use super::{Observed, Run};

/// The interpreter's teardown touches libraries' pages, but never raises the peak by this factor.
const MOST_RISE_IN_TEARDOWN: u64 = 2;

#[derive(Clone, Copy, Default)]
pub struct RamTotal {
    pub time: f64,
    pub bytes: u64,
    pub processes: usize,
    /// Beside `bytes`: the most that one process had of mapped files.
    file_backed: u64,
}

/// Splits the anonymous memory of a sweep among its processes, so that a page which forked ones share counts once.
///
/// PSS does that, but few sweeps have it. In the others a process has its last share, plus what it has gained since.
/// One that was never measured is taken to have as much of its own as its measured siblings.
#[derive(Default)]
struct Shares {
    /// By pid: its anonymous bytes less its share.
    excess: BTreeMap<u32, u64>,
}

impl Shares {
    fn of(&mut self, sweep: &Sweep, unmeasured: &BTreeMap<u32, u64>) -> u64 {
        let files = || sweep.processes.iter().map(ProcessSample::file_backed);
        // Without the kernel's own split of PSS, all the processes are taken to map the same files.
        let share_of_files = files().max().unwrap_or(0) as f64 / files().sum::<u64>().max(1) as f64;
        let share = |sample: &ProcessSample| {
            let estimate = |pss: u64| pss.saturating_sub((sample.file_backed() as f64 * share_of_files) as u64);
            let excess = |share: u64| sample.anonymous.saturating_sub(share);
            if let Some(measured) = sample.proportional_anonymous.or(sample.proportional.map(estimate)) {
                self.excess.insert(sample.pid, excess(measured));
            } else if sweep.processes.len() == 1 {
                self.excess.insert(sample.pid, 0);
            }
            let first_guess = || unmeasured.get(&sample.pid).map_or(0, |&own| excess(own));
            sample.anonymous.saturating_sub(*self.excess.entry(sample.pid).or_insert_with(first_guess))
        };
        sweep.processes.iter().map(share).sum()
    }
}

/// By pid, for each child: the anonymous memory that it shares with no other process, at its last measurement or else
/// as the median of its siblings. A forked one of which nothing is known has none.
pub fn private_bytes_of_children(recording: &Recording) -> BTreeMap<u32, u64> {
    let measured =
        |process: &Process| process.samples.iter().rev().find_map(|(_, it)| Some(it.private?.min(it.anonymous)));
    let mut by_parent: BTreeMap<u32, Vec<u64>> = BTreeMap::new();
    for process in &recording.processes {
        by_parent.entry(process.parent_pid).or_default().extend(measured(process));
    }
    by_parent.values_mut().for_each(|sizes| sizes.sort_unstable());
    let own = |process: &Process| {
        let (siblings, anonymous) = (&by_parent[&process.parent_pid], process.samples.last()?.1.anonymous);
        let guess = match &process.probe {
            Some(probe) if !probe.forked => anonymous,
            _ => siblings.get(siblings.len() / 2).map_or(0, |&median| median.min(anonymous)),
        };
        Some((process.pid, measured(process).unwrap_or(guess)))
    };
    recording.processes.iter().skip(1).filter_map(own).collect()
}

fn totals(recording: &Recording) -> Vec<RamTotal> {
    let (mut shares, private) = (Shares::default(), private_bytes_of_children(recording));
    let total = |sweep: &Sweep| {
        // Batches that wait in `/dev/shm` are mapped by no process.
        let shared = sweep.processes.iter().map(|it| it.shared).chain(sweep.own_dev_shm).max().unwrap_or(0);
        RamTotal {
            time: sweep.time,
            bytes: shares.of(sweep, &private) + shared,
            processes: sweep.processes.len(),
            file_backed: sweep.processes.iter().map(ProcessSample::file_backed).max().unwrap_or(0),
        }
    };
    recording.sweeps.iter().map(total).collect()
}

impl Run<'_> {
    /// `None` unless several processes were measured together. Between readings of PSS, it changes as their memory does.
    pub fn tree_total(&self) -> Option<TreeTotal> {
        let (mut shares, private) = (Shares::default(), private_bytes_of_children(self.recording));
        let mut last_reading = None;
        let total = |sweep: &Sweep| {
            let samples = || sweep.processes.iter();
            let bytes = shares.of(sweep, &private) + samples().map(|it| it.shared).max()?;
            let processes = Some(sweep.processes.len()).filter(|&count| count > 1)?;
            let measured: Option<u64> = samples().map(|it| it.proportional).sum();
            last_reading = measured.map(|pss| (pss, bytes)).or(last_reading);
            let (pss, bytes_then) = last_reading?;
            Some(((pss + bytes).saturating_sub(bytes_then), processes, sweep.time))
        };
        let totals = self.recording.sweeps.iter().filter_map(total);
        let (proportional_bytes, processes, time) = totals.max_by_key(|&(bytes, processes, _)| (bytes, processes))?;
        Some(TreeTotal {
            node: self.recording.start.host_name.clone(),
            processes,
            proportional_bytes,
            seconds: Some(time),
        })
    }

    /// `None` if no process was ever sampled, as in a snapshot.
    pub fn ram_peak(&self) -> Option<RamTotal> {
        let totals = totals(self.recording);
        // What the rest of the job had at the sweep that took a sample, or at the one before.
        let others = |(time, sample): &(f64, ProcessSample)| {
            let total =
                totals[..totals.partition_point(|total| total.time <= *time)].last().filter(|it| it.processes > 1);
            total
                .map_or((0, 1), |total| (total.bytes.saturating_sub(sample.anonymous + sample.shared), total.processes))
        };
        let mut candidates = totals.clone();
        for process in &self.recording.processes {
            let samples = self.samples_to_the_end(process);
            // The mark of a process that was attached to may be from any time before.
            let first = samples.first().filter(|_| self.recording.start.origin() != Origin::Attached);
            let rises = samples
                .iter()
                .zip(&samples[samples.len().min(1)..])
                .filter(|(a, b)| b.1.peak_resident > a.1.peak_resident);
            for (before, after) in first.map(|first| (first, first)).into_iter().chain(rises) {
                let file_backed = before.1.file_backed().max(after.1.file_backed());
                let (others, processes) =
                    if process.samples.is_empty() { (0, 1) } else { others(before).min(others(after)) };
                let bytes = others + after.1.peak_resident.saturating_sub(file_backed);
                candidates.push(RamTotal { time: after.0, bytes, processes, file_backed });
            }
        }
        // A census has the driver's mappings and page-locked memory too, which the kernel counts as files and cannot drop.
        let looks = self.recording.processes.iter().flat_map(|process| &process.looks);
        candidates.extend(looks.filter_map(|look| {
            let file_backed = look.resident_in(Region::MappedFiles) + look.resident_in(Region::MappedWeights);
            let bytes = look.census.as_ref()?.resident.saturating_sub(file_backed);
            Some(RamTotal { time: look.time, bytes, processes: 1, file_backed })
        }));
        // A child that lived for a moment is in no sweep.
        let sampled = candidates.iter().map(|it| it.bytes + it.file_backed).max().unwrap_or(0);
        let unsampled = self.recording.end.as_ref().and_then(|end| {
            let bytes = end.peak_resident.filter(|&peak| peak > MOST_RISE_IN_TEARDOWN * sampled)?;
            Some(RamTotal { time: end.time, bytes, processes: 1, file_backed: 0 })
        });
        candidates.into_iter().chain(unsampled).filter(|it| it.bytes > 0).max_by_key(|it| it.bytes)
    }

    /// A process's samples up to its teardown, of which the last has its final high-water mark. If it was killed or
    /// has no probe, that is known only from `wait4`, whose one figure is taken to be of the largest process.
    fn samples_to_the_end(&self, process: &Process) -> Vec<(f64, ProcessSample)> {
        let mut samples: Vec<_> = samples_at_work(process).map(|(time, sample)| (time, sample.clone())).collect();
        if let Some((end, (_, last))) = self.recording.end.as_ref().zip(process.samples.last())
            && process.last_sample.is_none()
            && let Some(peak_resident) = end.peak_resident.filter(|&peak| peak > last.peak_resident)
            && self.largest_process == Some(process.pid)
        {
            samples.push((end.time, ProcessSample { peak_resident, ..last.clone() }));
        }
        samples
    }
}

/// A process's samples, without those of its teardown, which can touch more pages than the program ever did.
pub fn samples_at_work(process: &Process) -> impl Iterator<Item = (f64, &ProcessSample)> {
    let exit = process.looks.last().filter(|look| look.reason() == LookReason::Exit).map(|it| it.time + it.duration);
    let last = process.last_sample.as_ref().map(|last| (last.time, &last.sample));
    let end = last.map(|(time, _)| time).or(exit).unwrap_or(f64::INFINITY);
    process.samples.iter().map(|(time, sample)| (*time, sample)).take_while(move |(time, _)| *time <= end).chain(last)
}

/// The one with the highest RSS that a sample shows.
pub(super) fn largest_process(recording: &Recording) -> Option<u32> {
    let peak = |process: &&Process| {
        let samples = process.samples.last().map(|it| &it.1).into_iter();
        samples.chain(process.last_sample.as_ref().map(|it| &it.sample)).map(|it| it.peak_resident).max()
    };
    recording.processes.iter().max_by_key(peak).map(|process| process.pid)
}

impl Observed<'_> {
    pub fn samples_to_the_end(&self) -> Vec<(f64, ProcessSample)> {
        self.run.samples_to_the_end(self.process)
    }

    /// The kernel's high-water mark of its RSS.
    pub fn peak_resident(&self) -> u64 {
        self.samples_to_the_end().iter().map(|(_, sample)| sample.peak_resident).max().unwrap_or(0)
    }
}
