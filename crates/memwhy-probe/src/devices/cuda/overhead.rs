//! What the process has beyond the program's own data: mostly libraries, the CUDA context and kernels.

use memwhy_record::{Device, Milestone, Site, SiteKind, Stage};
use memwhy_system::process;

use super::{events, nccl, nvml, queries};
use crate::platform::{descriptors, own_heap};
use crate::tracking::TRACKER;

pub fn measure(stage: Stage) -> Option<Milestone> {
    if descriptors::has_own_table() {
        return None;
    }
    let gpu_overhead = on_each_gpu().into_iter().map(|(_, bytes)| bytes).sum();
    let on_host = |site: &Site| site.device == Device::HOST.0;
    let data = live_bytes(|site| on_host(site) && !matches!(site.kind(), SiteKind::Native | SiteKind::Mapping))?;
    let in_driver = live_bytes(|site| on_host(site) && site.kind() == SiteKind::Native && site.is_cuda_drivers())?;
    Some(Milestone {
        time: TRACKER.with(|tracker| tracker.clock.now())?,
        stage: stage as i32,
        host_overhead: process::own_memory().resident.saturating_sub(data + own_heap::mapped_bytes() / 2),
        gpu_overhead,
        in_driver,
    })
}

fn live_bytes(counts: impl Fn(&Site) -> bool) -> Option<u64> {
    TRACKER.with(|tracker| {
        let sites = tracker.sites.all.iter().zip(&tracker.site_gauges);
        sites.filter(|(site, _)| counts(site)).map(|(_, gauge)| gauge.live).sum()
    })
}

/// For each GPU in use, what NVML counts beyond all that is known to have been allocated.
pub(super) fn on_each_gpu() -> Vec<(Device, Option<u64>)> {
    queries::connect();
    let cards = queries::cards_in_use();
    if !cards.is_empty() {
        nvml::connect();
    }
    // The program goes on allocating meanwhile, so a reading counts only if nothing was taken or given back during it.
    let read = |card: &queries::Card| {
        let before = allocated_on(card.device)?;
        let reported = nvml::usage(card).and_then(|usage| usage.own);
        (allocated_on(card.device)? == before).then_some(reported.map(|bytes| bytes.saturating_sub(before)))
    };
    cards.iter().map(|card| (card.device, (0..3).find_map(|_| read(card)).flatten())).collect()
}

/// What libraries other than PyTorch have.
pub(super) fn foreign_on(device: Device) -> Option<u64> {
    Some(live_bytes(|site| site.device == device.0 && site.kind() == SiteKind::Native)? + nccl::in_kernels(device))
}

/// With what PyTorch has reserved.
fn allocated_on(device: Device) -> Option<u64> {
    let in_segments = |is_asleep: bool| {
        TRACKER.with(|tracker| {
            let segments = tracker.cuda.segments.values().filter(|it| (it.device, it.is_asleep) == (device, is_asleep));
            segments.map(|segment| segment.size).sum::<u64>()
        })
    };
    // PyTorch reports a new segment a moment after it is seen, and may have some from a source that is not watched.
    let reported = events::reserved(device).saturating_sub(in_segments(true)?);
    Some(foreign_on(device)? + in_segments(false)?.max(reported))
}
