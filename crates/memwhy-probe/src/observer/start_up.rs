//! The memory that libraries take as they start. It rises by hundreds of MiB, and is no reason for a look.

use memwhy_record::{Device, Level, Phase, SiteKind, Tick};
use rustc_hash::FxHashMap;

use super::schedule::Measure;
use crate::tracking::Tracker;

/// CUDA's libraries load kernels whenever one is first used. They can leak too, so one part in this many still counts.
const CUDA_LIBRARY_DISCOUNT: u64 = 32;

const LEAST_ARENA: u64 = 512 << 20;

#[derive(Default)]
pub struct StartUp {
    by_measure: FxHashMap<Measure, u64>,
    pub imported: u64,
    /// The address space that libraries took for their own allocators, as Arrow does. What they cut from it is not seen.
    arenas: u64,
}

impl StartUp {
    pub fn of(tracker: &Tracker) -> Self {
        let mut this = Self::default();
        for (site, gauge) in tracker.sites.all.iter().zip(&tracker.site_gauges).filter(|(_, gauge)| gauge.live > 0) {
            let is_import = site.phase() == Phase::Import;
            let bytes = if is_import {
                gauge.live
            } else if site.is_gpu_runtimes() {
                gauge.live - gauge.live / CUDA_LIBRARY_DISCOUNT
            } else {
                let workspaces = tracker.cuda.workspaces.values().filter(|workspace| workspace.site == site.id);
                workspaces.map(|workspace| workspace.size).sum::<u64>().min(gauge.live)
            };
            let is_native = site.kind() == SiteKind::Native && site.device == Device::HOST.0 && !site.is_gpu_runtimes();
            this.arenas += if is_native && gauge.live >= LEAST_ARENA { gauge.live } else { 0 };
            if bytes > 0 {
                this.by_measure.insert(Measure::Site(site.id), bytes);
            }
            if site.kind() != SiteKind::Mapping {
                *this.by_measure.entry(Measure::Device(site.device)).or_default() += bytes;
                this.imported += if is_import && site.device == Device::HOST.0 { bytes } else { 0 };
            }
        }
        this
    }

    pub fn has_arena(&self) -> bool {
        self.arenas > 0
    }

    /// Resident memory that is in an arena, or in no tracked block.
    pub fn beyond_tracked(&self, tick: &Tick) -> u64 {
        tick.anonymous.saturating_sub(tick.devices.first().map_or(0, |level| level.highest).saturating_sub(self.arenas))
    }

    /// The tick's lowest and highest levels, less what is start-up.
    pub fn measures(&self, tick: &Tick) -> impl Iterator<Item = (Measure, u64, u64)> {
        let less = |measure: Measure, level: &Level| {
            let start_up = self.by_measure.get(&measure).copied().unwrap_or(0);
            (measure, level.lowest.saturating_sub(start_up), level.highest.saturating_sub(start_up))
        };
        let sites = tick.sites.iter().map(move |level| less(Measure::Site(level.of), level));
        sites.chain(tick.devices.iter().map(move |level| less(Measure::Device(level.of), level)))
    }
}
