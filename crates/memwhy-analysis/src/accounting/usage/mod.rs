//! Each device's peak against its limit, and what took the most of it. Judgements only lend their pace.

mod allocated;
mod consumers;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use memwhy_record::{Device, GpuCensus, Look, ProcessSample};
use memwhy_report::units::MIB;
use memwhy_report::{Consumer, Judgement, Ledger, ProcessReport, Usage};

use crate::evidence::{Observed, Run, private_bytes_of_children, samples_at_work};

/// The list has this many of the largest, and then this many more of those that grew.
const MOST_LARGEST: usize = 8;
const MOST_GROWERS: usize = 4;
/// What has not grown is listed from one part in this many of the peak.
const LEAST_PART: u64 = 100;
/// Allocations that come to more than this many times the peak say little about it.
const MOST_UNTOUCHED: u64 = 2;

/// One of a node's processes, with its ledgers.
type Described<'a> = (&'a Observed<'a>, &'a ProcessReport);

/// `reports` are those of `processes`, in the same order.
pub fn of_node(run: &Run, processes: &[Observed], reports: &[ProcessReport], judgements: &[Judgement]) -> Vec<Usage> {
    let processes: Vec<Described> = processes.iter().zip(reports).collect();
    let ledgers = reports.iter().flat_map(|report| &report.ledgers);
    let gpus: BTreeSet<Device> = ledgers.map(|ledger| ledger.device).filter(|&it| it != Device::HOST).collect();
    let mut all: Vec<Usage> = gpus.into_iter().filter_map(|gpu| of_gpu(&processes, gpu)).chain(of_host(run)).collect();
    for usage in &mut all {
        let of_process = |&(observed, report): &Described| {
            consumers::of_process(observed, usage.device, highest_ledger(report, usage.device), judgements)
        };
        let workers = forked_workers(run).filter(|_| usage.device == Device::HOST);
        usage.largest = largest(processes.iter().flat_map(of_process).chain(workers).collect(), usage.peak_bytes);
        let observed: Vec<&Observed> = processes.iter().map(|it| it.0).collect();
        let ledgers = processes.iter().filter_map(|it| highest_ledger(it.1, usage.device));
        usage.idle_bytes = ledgers.map(allocated::idle_bytes).fold(0, u64::saturating_add).min(usage.peak_bytes);
        // Pages that are never touched take no room, and what is done within them is not seen.
        let allocated = allocated::bytes(&observed, usage.device);
        usage.allocated_bytes = allocated.filter(|&bytes| bytes / MOST_UNTOUCHED <= usage.peak_bytes);
        usage.lines = allocated::lines(&observed, usage.device);
    }
    all
}

/// Keeps each device once, with the node on which it was fullest.
pub fn of_job(mut of_nodes: Vec<Usage>) -> Vec<Usage> {
    of_nodes.sort_by_key(|usage| (usage.device == Device::HOST, usage.device, Reverse(usage.peak_bytes)));
    of_nodes.dedup_by_key(|usage| usage.device);
    of_nodes
}

fn highest_ledger(report: &ProcessReport, device: Device) -> Option<&Ledger> {
    report.ledgers.iter().filter(|ledger| ledger.device == device).max_by_key(|ledger| ledger.total_bytes)
}

fn of_host(run: &Run) -> Option<Usage> {
    let (peak, limit) = (run.ram_peak()?, run.outcome.limit.as_ref());
    let samples = run.recording.processes.iter().flat_map(|it| samples_at_work(it).map(|(_, sample)| sample));
    Some(Usage {
        device: Device::HOST,
        node: run.recording.start.host_name.clone(),
        peak_bytes: peak.bytes,
        processes: peak.processes,
        mapped_file_bytes: samples.map(ProcessSample::file_backed).max().unwrap_or(0),
        limit_bytes: limit.map(|limit| limit.bytes),
        limit_kind: limit.map(|limit| limit.kind),
        ..Usage::default()
    })
}

/// What the forked processes that were alive at the peak did not share with their parents. It includes their holders.
fn forked_workers(run: &Run) -> Option<Consumer> {
    let (time, private) = (run.ram_peak()?.time, private_bytes_of_children(run.recording));
    let sweep = run.recording.sweeps.iter().rfind(|sweep| sweep.time <= time)?;
    let alive: BTreeSet<u32> = sweep.processes.iter().map(|sample| sample.pid).collect();
    let forked = run.recording.processes.iter().filter(|it| it.probe.as_ref().is_some_and(|probe| probe.forked));
    let workers: Vec<_> = forked.filter(|it| alive.contains(&it.pid)).collect();
    let bytes = workers.iter().filter_map(|worker| private.get(&worker.pid)).sum();
    Some(Consumer {
        description: format!("forked workers' own pages, {} together", workers.len()),
        bytes,
        bytes_at_peak: bytes,
        pid: workers.first()?.parent_pid,
        ..Consumer::default()
    })
}

/// The census of a GPU at the look nearest to some time.
fn census_near<'a>(observed: &Observed<'a>, device: Device, time: f64) -> Option<&'a GpuCensus> {
    let of_device =
        |look: &'a Look| Some(((look.time - time).abs(), look.gpus.iter().find(|it| it.device == device.0)?));
    observed.process.looks.iter().filter_map(of_device).min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, gpu)| gpu)
}

/// The highest of each process's own peak plus what the others had at that time.
fn of_gpu(processes: &[Described], device: Device) -> Option<Usage> {
    let size = |gpu: &GpuCensus| gpu.reported.unwrap_or(gpu.reserved);
    let index_of = |it: &Observed| it.process.cuda.as_ref()?.gpus.iter().find(|gpu| gpu.device == device.0)?.index;
    let at_peak_of = |&(observed, report): &Described| {
        let ledger = highest_ledger(report, device)?;
        let gpu = census_near(observed, device, ledger.seconds)?;
        let alive = processes.iter().map(|it| it.0).filter(|other| {
            other.process.pid != observed.process.pid
                && index_of(other) == index_of(observed)
                && (other.process.began..=other.end()).contains(&ledger.seconds)
        });
        // `CUDA_VISIBLE_DEVICES` can give each process another card of this number. Those on this card are in its total.
        let mut room = gpu.card_used.map_or(0, |used| used.saturating_sub(size(gpu)));
        let mut others: Vec<u64> =
            alive.filter_map(|other| census_near(other, device, ledger.seconds)).map(size).collect();
        others.retain(|&bytes| room.checked_sub(bytes).inspect(|&left| room = left).is_some());
        let cards = observed.process.models.iter().flat_map(|census| &census.cards).filter(|it| it.device == device.0);
        let overhead = size(gpu).saturating_sub(gpu.reserved);
        let cap = cards.filter_map(|card| card.cap).next_back();
        let (peak_bytes, processes, limit_bytes, limit_kind) = match cap
            .filter(|cap| gpu.card_bytes.is_none_or(|card| cap + overhead < card))
        {
            // It counts only what PyTorch has reserved in this process.
            Some(cap) => (ledger.total_bytes.saturating_sub(overhead), 1, Some(cap), Usage::MEMORY_FRACTION),
            None => (ledger.total_bytes + others.iter().sum::<u64>(), 1 + others.len(), gpu.card_bytes, Usage::CARD),
        };
        Some(Usage {
            device,
            node: report.node.clone(),
            nvidia_smi_index: index_of(observed),
            peak_bytes,
            processes,
            limit_bytes,
            limit_kind: limit_bytes.map(|_| limit_kind),
            ..Usage::default()
        })
    };
    processes.iter().filter_map(at_peak_of).max_by_key(|usage| usage.peak_bytes)
}

/// What several processes have under one name is listed once, as it is in the one that has most.
fn largest(mut all: Vec<Consumer>, peak: u64) -> Vec<Consumer> {
    all.retain(|it| it.bytes >= MIB && (it.grew() || it.bytes >= peak / LEAST_PART));
    all.sort_by_key(|it| Reverse(it.bytes));
    let (mut listed, mut by_name) = (Vec::<Consumer>::new(), BTreeMap::new());
    for consumer in all {
        let name = match &consumer.holder {
            Some(holder) => (holder.to_string(), None),
            None => (consumer.description.clone(), consumer.allocated_at.clone()),
        };
        let index = *by_name.entry(name).or_insert(listed.len());
        match listed.get_mut(index) {
            Some(first) => {
                first.processes += usize::from(first.pid != consumer.pid && 2 * consumer.bytes > first.bytes)
            }
            None => listed.push(Consumer { processes: 1, ..consumer }),
        }
    }
    let smaller = listed.split_off(MOST_LARGEST.min(listed.len()));
    listed.extend(smaller.into_iter().filter(Consumer::grew).take(MOST_GROWERS));
    listed
}
