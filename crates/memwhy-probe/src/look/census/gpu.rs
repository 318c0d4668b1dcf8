//! Says what this process's memory on each GPU is.

use std::collections::BTreeMap;

use memwhy_record::{GpuCensus, Region, Role, SiteBytes, SiteKind, cache};
use memwhy_system::maps::Tally;

use crate::devices::cuda::{Reading, events, nccl};
use crate::look::blocks::Blocks;
use crate::look::heap::Buffer;
use crate::tracking::{Pool, Segment};

/// PyTorch rounds every block up to this.
const GRANULE: u64 = 512;

pub fn take(reading: &Reading, blocks: &Blocks, buffers: &[Buffer]) -> GpuCensus {
    let &Reading { device, counters, .. } = reading;
    let (asleep, segments): (Vec<_>, Vec<_>) = reading.segments.iter().partition(|(_, segment)| segment.is_asleep);
    let is_asleep = |address: usize| {
        let last_before = asleep[..asleep.partition_point(|&(start, _)| start <= address)].last();
        last_before.is_some_and(|&(start, segment)| address < start + segment.size as usize)
    };
    let entries = blocks.on_gpus();
    let tensors_asleep: u64 =
        entries.iter().filter(|entry| is_asleep(entry.address)).map(|entry| entry.block.weight).sum();
    let reserved = counters.reserved.saturating_sub(asleep.iter().map(|(_, segment)| segment.size).sum());
    let active = counters.allocated.saturating_sub(tensors_asleep).min(reserved);
    let mut tally = Tally::default();
    let mut left = active;
    let mut add_active = |tally: &mut Tally, region, label: &str, bytes: u64| {
        tally.add(region, label, bytes.min(left));
        left -= bytes.min(left);
    };
    let is_foreign = |address: usize| {
        blocks
            .containing(device, address)
            .is_some_and(|index| blocks.site(&blocks.entries[index]).kind == SiteKind::Native)
    };
    for buffer in buffers
        .iter()
        .filter(|buffer| buffer.device == device && !is_foreign(buffer.address) && !is_asleep(buffer.address))
    {
        add_active(&mut tally, Region::Tensors, buffer.role.label(), buffer.length.next_multiple_of(GRANULE));
    }
    for entry in entries.iter().filter(|entry| blocks.site(entry).device == device) {
        if blocks.site(entry).kind == SiteKind::Native {
            tally.add(Region::Foreign, &blocks.site(entry).library, entry.block.weight);
        } else if entry.block.role == Role::Workspace && entry.buffer.is_none() {
            add_active(&mut tally, Region::Workspaces, "cuBLAS", entry.block.size);
        } else if let Some(role) = blocks.site(entry).role.filter(|_| entry.buffer.is_none()) {
            add_active(&mut tally, Region::Tensors, role.label(), entry.block.weight);
        }
    }
    add_active(&mut tally, Region::Tensors, Role::Other.label(), u64::MAX);
    nccl::library().inspect(|library| tally.add(Region::Foreign, library, nccl::in_kernels(device)));

    let (mut in_graph_pools, mut in_memory_pools, mut stranded_in_pools) = (0, 0, 0);
    let mut pinning: BTreeMap<u32, u64> = BTreeMap::new();
    let mut by_stream: BTreeMap<i64, u64> = BTreeMap::new();
    let has_graphs = events::graphs().is_some_and(|graphs| graphs.alive > 0) || events::is_capturing();
    for (start, segment) in joined(&segments) {
        let inside = &entries[entries.partition_point(|entry| entry.address < start)..];
        let inside = &inside[..inside.partition_point(|entry| entry.address < start + segment.size as usize)];
        let free = segment.size.saturating_sub(inside.iter().map(|entry| entry.block.weight).sum());
        // With the last graph gone, `empty_cache()` gives back the pools' free segments like any others.
        let pool = if segment.pool == Pool::Graph && !has_graphs { Pool::Default } else { segment.pool };
        if pool != Pool::Default {
            *(if pool == Pool::Graph { &mut in_graph_pools } else { &mut in_memory_pools }) += free;
            stranded_in_pools += if inside.is_empty() || segment.is_piece { 0 } else { free };
            continue;
        }
        *by_stream.entry(segment.stream).or_default() += free;
        if 2 * free > segment.size && !segment.is_piece {
            inside.iter().for_each(|entry| *pinning.entry(entry.block.site).or_default() += free / inside.len() as u64);
        }
    }
    let waiting = counters.waiting.min(reserved - active);
    let cached = reserved - active - waiting;
    let mut stream_caches: Vec<u64> = by_stream.into_values().collect();
    stream_caches.sort_by_key(|&bytes| std::cmp::Reverse(bytes));
    let in_graph_pools = in_graph_pools.min(cached);
    let in_memory_pools = in_memory_pools.min(cached - in_graph_pools);
    let outside_pools = cached - in_graph_pools - in_memory_pools;
    let stranded = counters.stranded.saturating_sub(stranded_in_pools).min(outside_pools);
    tally.add(Region::Cache, cache::WAITING, waiting);
    tally.add(Region::Cache, cache::MEMORY_POOLS, in_memory_pools);
    tally.add(Region::Cache, cache::GRAPH_POOLS, in_graph_pools);
    tally.add(Region::Cache, cache::STRANDED, stranded);
    tally.add(Region::Cache, cache::RELEASABLE, outside_pools - stranded);
    GpuCensus {
        device: device.0,
        reported: reading.usage.and_then(|usage| usage.own),
        card_bytes: reading.usage.map(|usage| usage.card_bytes),
        card_used: reading.usage.and_then(|usage| usage.card_used),
        reserved,
        parts: tally.into_census(0).parts,
        pinning: pinning.into_iter().map(|(site, bytes)| SiteBytes { site, bytes }).collect(),
        driver_watched: events::is_driver_watched(),
        stream_caches,
    }
}

/// Makes one of each run of an expandable segment's pieces.
fn joined(segments: &[(usize, Segment)]) -> Vec<(usize, Segment)> {
    let mut joined = segments.to_vec();
    joined.dedup_by(|(next_start, next), (start, run)| {
        let continues = run.is_piece
            && next.is_piece
            && (run.pool, run.stream) == (next.pool, next.stream)
            && *start + run.size as usize == *next_start;
        run.size += if continues { next.size } else { 0 };
        continues
    });
    joined
}
