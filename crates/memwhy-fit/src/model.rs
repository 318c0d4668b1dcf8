//! The whole job's memory at any size, on each device, and the limits that it must stay within.

use memwhy_record::{Card, Device};
use memwhy_replay::{Luck, Replay, Request};
use serde::Serialize;

use crate::run::{Run, Track, TrackId};
use crate::scaling::Scaling;
use crate::sequence::Block;

/// The host's peak differs from run to run, and the program's code needs pages too.
pub const HOST_SHARE_TO_PLAN_FOR: f64 = 0.95;
pub const HOST_SHARE_THAT_FITS: f64 = 0.97;
/// Another card's context and workspaces are not quite this one's, and its driver keeps some of it.
pub const SHARE_OF_GIVEN_CARD: f64 = 0.98;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "kebab-case")]
pub enum LimitKind {
    /// What other processes leave of it.
    Card,
    /// From `set_per_process_memory_fraction`.
    Cap,
    Cgroup,
    Machine,
    /// From `--limit`.
    Given,
}

/// What the job can have of this machine's memory.
#[derive(Clone, Copy)]
pub struct HostRoom {
    pub kind: LimitKind,
    pub bytes: u64,
    /// By all else that the limit counts.
    pub taken: u64,
    pub free_on_machine: u64,
}

impl HostRoom {
    /// The most that a run may take here. Of what the smallest run has left of the machine, that is half.
    pub(crate) fn ceiling(&self, smallest_run: Option<u64>) -> u64 {
        let on_machine =
            smallest_run.map_or(self.free_on_machine / 10 * 9, |bytes| bytes.midpoint(self.free_on_machine));
        on_machine.min(self.bytes.saturating_sub(self.taken))
    }

    /// Where to end a run. Past this it does not fit, and the kernel's own kill is near.
    pub fn cut_off(&self, smallest_run: Option<u64>) -> u64 {
        (((self.taken + self.ceiling(smallest_run)) as f64 * HOST_SHARE_THAT_FITS) as u64).saturating_sub(self.taken)
    }
}

#[derive(Clone, Copy)]
pub enum Bounds {
    /// What a run may take here, given its ceiling on the host.
    Runnable(HostRoom, u64),
    /// This machine's own limits.
    Machine(HostRoom),
    /// Of the device that the program computes on.
    Given(u64),
}

/// The memory on one device, against its limit.
#[derive(Clone, Copy)]
pub struct Usage {
    /// `None` for the host, which all the processes share.
    pub track: Option<TrackId>,
    pub allocated: u64,
    pub total: u64,
    pub limit: u64,
    pub kind: LimitKind,
    pub fits: bool,
}

impl Usage {
    pub fn device(&self) -> Device {
        self.track.map_or(Device::HOST, |track| track.device)
    }
}

/// The usage that decides: one that does not fit, or else the fullest. A GPU comes before a host that has room.
fn tightest(usages: impl Iterator<Item = Usage>) -> Usage {
    let order =
        |usage: &Usage| (!usage.fits, usage.track.is_some(), (1e6 * usage.total as f64 / usage.limit as f64) as u64);
    usages.max_by_key(order).expect("there is the host, or with a limit on the GPUs at least one of those")
}

/// `replay` is told what PyTorch's allocator may reserve.
fn on_gpu(id: TrackId, card: &Card, bounds: Bounds, replay: impl FnOnce(u64) -> Replay) -> Usage {
    let outside = card.context() + card.foreign;
    let of_card = card.card_bytes.map_or(u64::MAX / 2, |bytes| bytes.saturating_sub(card.taken_by_others()));
    let (kind, limit, outside) = match (bounds, card.cap) {
        (Bounds::Given(limit), _) => (LimitKind::Given, limit, outside),
        (_, Some(cap)) if cap + outside < of_card => (LimitKind::Cap, cap, 0),
        _ => (LimitKind::Card, of_card, outside),
    };
    let usable = if kind == LimitKind::Given { (SHARE_OF_GIVEN_CARD * limit as f64) as u64 } else { limit };
    let Replay { allocated, reserved, .. } = replay(usable.saturating_sub(outside));
    Usage { track: Some(id), allocated, total: reserved + outside, limit, kind, fits: reserved + outside <= usable }
}

fn on_host(allocated: u64, total: u64, bounds: Bounds, usable_share: f64) -> Usage {
    let (kind, limit, total) = match bounds {
        Bounds::Runnable(host, ceiling) => (host.kind, host.taken + ceiling, host.taken + total),
        Bounds::Machine(host) => (host.kind, host.bytes, host.taken + total),
        Bounds::Given(limit) => (LimitKind::Given, limit, total),
    };
    Usage { track: None, allocated, total, limit, kind, fits: total as f64 <= usable_share * limit as f64 }
}

fn counts_host(run: &Run, bounds: Bounds) -> bool {
    !(run.uses_gpu() && matches!(bounds, Bounds::Given(_)))
}

fn tensors_on_host(run: &Run) -> u64 {
    run.on_host().map(|track| track.sequence.most_allocated).sum()
}

/// What a real run took. Under a limit that it did not really have, its own trace is replayed.
pub fn measured(run: &Run, bounds: Bounds) -> Usage {
    let gpus = run.tracks.iter().filter_map(|(&id, track)| {
        let (card, sequence) = (track.card.as_ref()?, &track.sequence);
        let allocated = sequence.most_allocated;
        let reserved = |room| match bounds {
            // The driver's own pool reports nothing.
            _ if sequence.most_reserved == 0 => card.reserved.max(allocated),
            Bounds::Given(_) if sequence.most_reserved > room => {
                let request = |block: &Block| Request { bytes: block.requested, is_optional: false };
                let requests = track.rounded(sequence.blocks.iter().map(request).collect());
                memwhy_replay::replay(&sequence.events, &requests, Some(card.allocator()), room, Luck::Bad).reserved
            }
            _ => sequence.most_reserved,
        };
        let usage = on_gpu(id, card, bounds, |room| Replay { allocated, reserved: reserved(room), peak_at: 0 });
        // It has run within the real limits, whatever other processes have taken since.
        Some(Usage { fits: usage.fits || !matches!(bounds, Bounds::Given(_)), ..usage })
    });
    let host = on_host(tensors_on_host(run), run.host_bytes, bounds, HOST_SHARE_THAT_FITS);
    let usage = tightest(gpus.chain(counts_host(run, bounds).then_some(host)));
    Usage { fits: usage.fits && run.is_whole(), ..usage }
}

/// Whether the run took more of a GPU than a given limit allows, so that only a replay can say that it would fit.
pub fn needs_replay(run: &Run, bounds: Bounds) -> bool {
    let is_over = |(&id, track): (&TrackId, &Track)| {
        let as_it_ran = Replay { reserved: track.sequence.most_reserved, ..Replay::default() };
        track.card.is_some_and(|card| !on_gpu(id, &card, bounds, |_| as_it_ran).fits)
    };
    matches!(bounds, Bounds::Given(_)) && run.tracks.iter().any(is_over)
}

pub struct Model<'a> {
    pub largest: &'a Run,
    pub tracks: Vec<(TrackId, &'a Track, Scaling<'a>)>,
    /// For each unit of size, the host's memory that is not traced: freed heap, arrays and workers.
    untraced_slope: f64,
}

impl<'a> Model<'a> {
    /// `None` unless two of the runs are whole.
    pub fn fit(runs: &'a [Run]) -> Option<Self> {
        let mut whole: Vec<&Run> = runs.iter().filter(|run| run.is_whole()).collect();
        whole.sort_by_key(|run| run.size);
        let [smallest, .., largest] = *whole else { return None };
        let scale = |(&id, track)| {
            let sequences = whole.iter().filter_map(|run| Some((run.size as f64, &run.tracks.get(&id)?.sequence)));
            (id, track, Scaling::fit(&sequences.collect::<Vec<_>>()))
        };
        // A run that is close to the largest would give a slope that is all noise.
        let base = whole.iter().rfind(|run| 3 * run.size <= 2 * largest.size).unwrap_or(&smallest);
        let untraced = |run: &Run| run.host_bytes as f64 - tensors_on_host(run) as f64;
        let untraced_slope = ((untraced(largest) - untraced(base)) / (largest.size - base.size) as f64).max(0.0);
        Some(Self { largest, tracks: largest.tracks.iter().map(scale).collect(), untraced_slope })
    }

    pub fn predict(&self, size: u64, bounds: Bounds) -> Usage {
        self.predict_with(Luck::Bad, size, bounds)
    }

    pub fn predict_with(&self, luck: Luck, size: u64, bounds: Bounds) -> Usage {
        let (mut usages, mut tensors) = (Vec::new(), 0);
        for (id, track, scaling) in &self.tracks {
            let (requests, kind) =
                (track.rounded(scaling.requests(size as f64)), track.card.map(|card| card.allocator()));
            let replay = |room| memwhy_replay::replay(scaling.events, &requests, kind, room, luck);
            match &track.card {
                Some(card) => usages.push(on_gpu(*id, card, bounds, replay)),
                None => tensors += replay(u64::MAX).allocated,
            }
        }
        let untraced = self.largest.host_bytes as f64 - tensors_on_host(self.largest) as f64;
        let total = tensors as f64 + untraced + self.untraced_slope * (size as f64 - self.largest.size as f64);
        let host = on_host(tensors, total as u64, bounds, HOST_SHARE_TO_PLAN_FOR);
        tightest(usages.into_iter().chain(counts_host(self.largest, bounds).then_some(host)))
    }

    /// The largest multiple of `step`, up to `most`, that is expected to fit; zero if none is.
    pub fn largest_size(&self, luck: Luck, bounds: Bounds, step: u64, most: u64) -> u64 {
        let (mut fitting, mut failing) = (0, most / step + 1);
        while failing - fitting > 1 {
            let middle = (2 * fitting).clamp(fitting + 1, fitting.midpoint(failing));
            *(if self.predict_with(luck, middle * step, bounds).fits { &mut fitting } else { &mut failing }) = middle;
        }
        fitting * step
    }

    /// The tracks whose tensors a usage counts.
    pub fn tracks_of(&self, usage: &Usage) -> impl Iterator<Item = (&Track, &Scaling<'a>)> {
        let counts = |id: &TrackId| usage.track.map_or(id.device == Device::HOST, |track| track == *id);
        self.tracks.iter().filter(move |(id, ..)| counts(id)).map(|(_, track, scaling)| (*track, scaling))
    }
}
