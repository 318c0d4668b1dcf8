//! Makes a recording of a snapshot, so that the same rules apply. It has lines but no Python objects, so each line's
//! live blocks stand in for a holder.

use std::collections::BTreeMap;

use memwhy_record::source::{self, Ownership};
use memwhy_record::*;

use super::SnapshotError;
use super::lifetimes::{History, Lifetime, Survivor, replay};
use super::pickle::{Pickle, Value};

/// The events are spread over this many ticks of a second each.
const TICKS: usize = 100;
const MOST_FRAMES: usize = 200;
const MOST_DEVICES: usize = 128;
/// Expandable segments are given back in pages of this size.
const PAGE: u64 = 20 << 20;

pub fn import(bytes: &[u8]) -> Result<Recording, SnapshotError> {
    let pickle = Pickle::read(bytes)?;
    let root = pickle.root();
    // `torch.cuda.memory_snapshot()` gives the segments alone.
    let is_bare = root.items().next().is_some_and(|first| first.get("blocks").identity().is_some());
    let segments = Some(if is_bare { root } else { root.get("segments") })
        .filter(|list| list.identity().is_some())
        .ok_or(SnapshotError::NotASnapshot)?;
    // A shared list could be made to stand for more blocks than any file holds.
    if segments.items().map(|segment| segment.get("blocks").items().size_hint().0).sum::<usize>() > bytes.len() {
        return Err(SnapshotError::NotASnapshot);
    }

    let end = (TICKS + 1) as f64;
    let mut process = Process {
        ticks: (1..=TICKS + 1).map(|tick| Tick { time: tick as f64, ..Tick::default() }).collect(),
        ..Process::default()
    };
    let mut look = Look {
        time: end,
        objects: 1,
        holders: vec![Holder { kind: HolderKind::Globals as i32, ..Holder::default() }],
        ..Look::default()
    };
    let mut sites = Sites::default();
    let device_of = |segment: Value| segment.get("device").number().unwrap_or(0) as usize;
    for index in 0..MOST_DEVICES {
        let own: Vec<Value> = segments.items().filter(|&segment| device_of(segment) == index).collect();
        let trace = root.get("device_traces").items().nth(index).unwrap_or(root.get(""));
        if own.is_empty() && trace.items().next().is_none() {
            continue;
        }
        let device = Device::cuda(index as u8);
        let mut site_of = |frames: Value| sites.id(device, frames);
        let (gpu, survivors, segment_ends) = read_segments(device, &own, &mut site_of);
        let history = replay(trace, survivors, segment_ends, &mut site_of);
        add_history(&mut process, &sites, device, &history);
        add_holders(&mut look, &sites, device, &history);
        look.gpus.push(gpu);
    }
    process.sites = sites.all.into_iter().map(|site| (site.id, site)).collect();
    process.looks.push(look);
    let expandable = root.get("allocator_settings").get("expandable_segments").number() == Some(1);
    let setting = Variable {
        name: "PYTORCH_CUDA_ALLOC_CONF".to_owned(),
        value: expandable.then(|| "expandable_segments:True".to_owned()),
    };
    Ok(Recording {
        start: RunStart { variables: vec![setting], ..RunStart::default() },
        end: Some(RunEnd::default()),
        processes: vec![process],
        is_snapshot: true,
        ..Recording::default()
    })
}

/// Files and lines.
type Places = Vec<(String, u32)>;

#[derive(Default)]
struct Sites {
    all: Vec<Site>,
    by_list: BTreeMap<(Device, Option<usize>), u32>,
    by_places: BTreeMap<(Device, Phase, Places), u32>,
}

impl Sites {
    fn id(&mut self, device: Device, list: Value) -> u32 {
        if let Some(&id) = self.by_list.get(&(device, list.identity())) {
            return id;
        }
        let in_python = |frame: &Value| {
            frame.get("filename").text().ends_with(".py") || frame.get("filename").text().starts_with('<')
        };
        let describe = |frame: Value| {
            let (file, function) = (frame.get("filename").text().to_owned(), frame.get("name").text().to_owned());
            Frame {
                own: source::ownership(&file) == Ownership::Own,
                line: frame.get("line").number().unwrap_or(0) as u32,
                file,
                function,
                source_checksum: None,
            }
        };
        let frames: Vec<Frame> =
            list.items().take(10 * MOST_FRAMES).filter(in_python).take(MOST_FRAMES).map(describe).collect();
        let phase = frames
            .iter()
            .map(|frame| source::phase(&frame.file, &frame.function))
            .find(|&phase| !matches!(phase, Phase::Other | Phase::Import));
        // Only the autograd threads have stacks with no Python in them.
        let phase = phase.unwrap_or(if frames.is_empty() && list.items().next().is_some() {
            Phase::Backward
        } else {
            Phase::Other
        });
        let telling = frames.iter().take(1).chain(frames.iter().filter(|frame| frame.own).take(2));
        let key = (device, phase, telling.map(|frame| (frame.file.clone(), frame.line)).collect());
        let id = *self.by_places.entry(key).or_insert_with(|| {
            let id = self.all.len() as u32;
            self.all.push(Site {
                id,
                device: device.0,
                kind: SiteKind::Tensor as i32,
                phase: phase as i32,
                library: String::new(),
                frames,
            });
            id
        });
        self.by_list.insert((device, list.identity()), id);
        id
    }
}

fn read_segments<'a>(
    device: Device,
    segments: &[Value<'a>],
    site_of: &mut impl FnMut(Value<'a>) -> u32,
) -> (GpuCensus, BTreeMap<u64, Survivor>, BTreeMap<u64, u64>) {
    let mut gpu = GpuCensus { device: device.0, ..GpuCensus::default() };
    let (mut survivors, mut ends, mut pinning) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::<u32, u64>::new());
    let mut parts: BTreeMap<(Region, &str), u64> = BTreeMap::new();
    for &segment in segments {
        let (mut address, total) =
            (segment.get("address").number().unwrap_or(0), segment.get("total_size").number().unwrap_or(0));
        let (expandable, for_graph) = (
            segment.get("is_expandable").number() == Some(1),
            segment.get("segment_pool_id").items().any(|id| id.number() > Some(0)),
        );
        gpu.reserved = gpu.reserved.saturating_add(total);
        ends.extend((!expandable).then_some((address, address.saturating_add(total))));
        let (mut live_sites, mut free, mut whole_pages) = (Vec::new(), 0u64, 0);
        let mut add = |region, label, bytes: u64| {
            let sum = parts.entry((region, label)).or_default();
            *sum = sum.saturating_add(bytes);
        };
        for block in segment.get("blocks").items() {
            let size = block.get("size").number().unwrap_or(0).min(total);
            match block.get("state").text() {
                "active_allocated" => {
                    // Before torch 2.1 the stack was in a list of the block's uses.
                    let site = site_of(block.get("history").items().next().unwrap_or(block).get("frames"));
                    add(Region::Tensors, Role::Other.label(), size);
                    survivors.insert(address, Survivor { size, site });
                    live_sites.push(site);
                }
                "inactive" => {
                    (free, whole_pages) =
                        (free.saturating_add(size), whole_pages + size.saturating_sub(PAGE) / PAGE * PAGE)
                }
                _ => add(Region::Cache, "waiting for a stream", size),
            }
            address = address.saturating_add(size);
        }
        let releasable = if free >= total { free } else { whole_pages * u64::from(expandable) };
        if for_graph {
            add(Region::Cache, cache::GRAPH_POOLS, free);
            continue;
        }
        add(Region::Cache, cache::RELEASABLE, releasable);
        add(Region::Cache, cache::STRANDED, free.saturating_sub(releasable));
        for &site in live_sites.iter().filter(|_| 2 * free.saturating_sub(releasable) > total) {
            *pinning.entry(site).or_default() += free.min(total) / live_sites.len() as u64;
        }
    }
    gpu.parts = parts
        .into_iter()
        .map(|((region, label), bytes)| Resident { region: region as i32, label: label.to_owned(), bytes })
        .collect();
    gpu.pinning = pinning.into_iter().map(|(site, bytes)| SiteBytes { site, bytes }).collect();
    (gpu, survivors, ends)
}

fn time_of(history: &History, event: usize) -> f64 {
    TICKS as f64 * event as f64 / (history.events + 1) as f64
}

/// Adds the device's levels to the ticks, and its peak and its refusal to the process.
fn add_history(process: &mut Process, sites: &Sites, device: Device, history: &History) {
    let changes = history
        .blocks
        .iter()
        .flat_map(|block| [Some((block.born, true, block)), block.freed.map(|event| (event, false, block))]);
    let mut changes: Vec<(usize, bool, &Lifetime)> = changes.flatten().collect();
    changes.sort_by_key(|&(event, ..)| event);
    let mut changes = changes.into_iter().peekable();
    let (mut live, mut total, mut peak) = (BTreeMap::<u32, u64>::new(), 0u64, (0, 0));
    for tick in &mut process.ticks {
        let mut levels: BTreeMap<u32, Level> =
            live.iter().map(|(&of, &bytes)| (of, Level { of, lowest: bytes, highest: bytes })).collect();
        while let Some((event, is_birth, block)) = changes.next_if(|&(event, ..)| time_of(history, event) <= tick.time)
        {
            let change =
                |bytes: u64| if is_birth { bytes.saturating_add(block.size) } else { bytes.saturating_sub(block.size) };
            let (bytes, level) = (
                live.entry(block.site).or_default(),
                levels.entry(block.site).or_insert(Level { of: block.site, ..Level::default() }),
            );
            (*bytes, total) = (change(*bytes), change(total));
            (level.lowest, level.highest) =
                (if event == 0 { *bytes } else { level.lowest.min(*bytes) }, level.highest.max(*bytes));
            peak = if total > peak.0 { (total, event) } else { peak };
            tick.phases |= u32::from(is_birth && event > 0) << sites.all[block.site as usize].phase;
        }
        tick.sites.extend(levels.into_values().filter(|level| level.highest > 0));
    }
    let mut shares: BTreeMap<u32, PeakShare> = BTreeMap::new();
    for block in
        history.blocks.iter().filter(|block| block.born <= peak.1 && block.freed.is_none_or(|freed| freed > peak.1))
    {
        let share = shares.entry(block.site).or_insert(PeakShare { site: block.site, ..PeakShare::default() });
        (share.bytes, share.blocks) = (share.bytes.saturating_add(block.size), share.blocks + 1);
    }
    process.peaks.push(Peak {
        time: 0.0,
        device: device.0,
        bytes: peak.0,
        shares: shares.into_values().collect(),
        exact_bytes: None,
    });
    // The segments show the moment of failure only if nothing was allocated after it.
    if let Some((_, bytes, site)) =
        history.refusal.filter(|&(event, ..)| history.blocks.iter().all(|block| block.born <= event))
    {
        process.failures.push(FailedAllocation { time: TICKS as f64, site, device: device.0, bytes });
    }
}

fn add_holders(look: &mut Look, sites: &Sites, device: Device, history: &History) {
    let mut by_line: BTreeMap<String, Vec<&Lifetime>> = BTreeMap::new();
    for block in history.blocks.iter().filter(|block| block.freed.is_none()) {
        let frames = &sites.all[block.site as usize].frames;
        let place =
            frames.iter().find(|frame| frame.own).or(frames.first()).map(|frame| crate::Place::from(frame).short());
        by_line
            .entry(place.map_or("blocks with no Python stack".to_owned(), |place| format!("blocks from {place}")))
            .or_default()
            .push(block);
    }
    let mut total = 0u64;
    for (step, mut blocks) in by_line {
        blocks.sort_by_key(|block| (block.born, block.address));
        let bytes = blocks.iter().fold(0u64, |sum, block| sum.saturating_add(block.size));
        let mut by_site: BTreeMap<u32, u64> = BTreeMap::new();
        blocks.iter().for_each(|block| *by_site.entry(block.site).or_default() += block.size);
        let mut sites: Vec<SiteBytes> = by_site.into_iter().map(|(site, bytes)| SiteBytes { site, bytes }).collect();
        sites.sort_by_key(|site| std::cmp::Reverse(site.bytes));
        look.site_bytes.extend(sites.iter().cloned());
        let origins =
            Origins::of_births(blocks.iter().map(|block| (time_of(history, block.born) as f32, block.size)), sites, 0);
        let holding =
            Holding { device: device.0, bytes, exclusive: bytes, buffers: bytes, origins, ..Holding::default() };
        look.holders.push(Holder {
            parent: Some(0),
            step,
            description: "block".to_owned(),
            members: blocks.len() as u64,
            holdings: vec![holding],
            ..Holder::default()
        });
        total = total.saturating_add(bytes);
    }
    look.holders[0].holdings.push(Holding { device: device.0, bytes: total, ..Holding::default() });
}
