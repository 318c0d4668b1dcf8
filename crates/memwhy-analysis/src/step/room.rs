//! What a process could have had of a device, and who had the rest.

use memwhy_record::{Card, Device, GpuCensus, LimitKind, ModelCensus, Region};
use memwhy_report::units::{GIB, bytes};

use crate::evidence::Observed;

#[derive(Clone, Copy)]
enum Bound {
    Card {
        bytes: u64,
    },
    /// `is_read` is false if it only shows in a refusal on a card that had room.
    Cap {
        is_read: bool,
    },
    Host {
        kind: LimitKind,
        bytes: u64,
    },
}

#[derive(Clone, Copy)]
pub struct Room {
    bound: Bound,
    /// For the step: its tensors and `overhead`.
    pub bytes: u64,
    /// What the limit counts besides tensors: a GPU's context, or the interpreter and its libraries.
    pub overhead: u64,
    /// What PyTorch had of a GPU.
    reserved: u64,
    /// These two are zero under a cap, which counts neither.
    pub other_processes: u64,
    pub other_libraries: u64,
}

/// The driver keeps up to this much of a card that seems free.
const DRIVERS_OWN: u64 = GIB;

impl Room {
    /// As it was when the GPU refused a request.
    pub fn of_gpu(observed: &Observed, device: Device) -> Option<Self> {
        let (failure, look) = observed.post_mortem(device)?;
        let of_census =
            observed.models_at_failure(device).and_then(|it| it.cards.iter().find(|card| card.device == device.0));
        let of_look = || look?.gpus.iter().find(|gpu| gpu.device == device.0).map(card_of);
        let card = of_census.copied().or_else(of_look)?;
        let (whole, other_processes) = (card.card_bytes?, card.taken_by_others());
        let left = whole.saturating_sub(other_processes + card.foreign);
        let unreserved = left.saturating_sub(card.context() + card.reserved);
        let inferred = (card.card_used.is_some() && unreserved >= failure.bytes.saturating_add(DRIVERS_OWN))
            .then(|| card.reserved + failure.bytes / 2);
        Some(match card.cap.filter(|cap| cap + card.context() < left).or(inferred) {
            Some(cap) => Self {
                bound: Bound::Cap { is_read: card.cap == Some(cap) },
                bytes: cap,
                overhead: 0,
                reserved: card.reserved,
                other_processes: 0,
                other_libraries: 0,
            },
            None => Self {
                bound: Bound::Card { bytes: whole },
                bytes: left,
                overhead: card.context(),
                reserved: card.reserved,
                other_processes,
                other_libraries: card.foreign,
            },
        })
    }

    /// As it was when the kernel killed the process.
    pub fn of_host(observed: &Observed, census: &ModelCensus) -> Option<Self> {
        let limit = observed.run.limit.filter(|_| observed.run.outcome.killed_for_memory)?;
        let is_own = |sample: &&memwhy_record::ProcessSample| sample.pid == observed.process.pid;
        // The two figures of a sweep are read a moment apart, in a process that may be growing fast.
        let others_at = |sweep: &memwhy_record::Sweep| {
            let (limit, own) = (sweep.limit.as_ref()?, sweep.processes.iter().find(is_own)?);
            Some(limit.bytes.saturating_sub(limit.headroom + own.anonymous))
        };
        let other_processes =
            observed.run.recording.sweeps.iter().rev().filter_map(others_at).take(5).min().unwrap_or(0);
        Some(Self {
            bound: Bound::Host { kind: limit.kind(), bytes: limit.bytes },
            bytes: limit.bytes.saturating_sub(other_processes),
            overhead: census.anonymous.saturating_sub(census.live?.all),
            reserved: 0,
            other_processes,
            other_libraries: 0,
        })
    }

    /// Whether a request could be met at all if `freed` were given back.
    pub fn would_grant(&self, request: u64, freed: u64) -> bool {
        self.with_request(request) <= self.bytes + freed
    }

    pub(super) fn with_request(&self, request: u64) -> u64 {
        request.saturating_add(self.overhead + self.reserved)
    }

    /// The cap that was met, if it was one, and whether it was read or inferred.
    pub fn cap(&self) -> Option<(u64, bool)> {
        if let Bound::Cap { is_read } = self.bound { Some((self.bytes, is_read)) } else { None }
    }

    /// The card's or the limit's own size.
    pub fn whole(&self) -> u64 {
        match self.bound {
            Bound::Card { bytes } | Bound::Host { bytes, .. } => bytes,
            Bound::Cap { .. } => self.bytes,
        }
    }

    /// `the card has 12.0 GiB`.
    pub fn in_words(&self) -> String {
        let (room, whole) = (bytes(self.bytes), bytes(self.whole()));
        let owner = match self.bound {
            Bound::Cap { is_read: true } => return format!("`set_per_process_memory_fraction` caps it at {room}"),
            Bound::Cap { .. } => return format!("it seems to be capped at about {room}, since the card had room"),
            Bound::Card { .. } => "card",
            Bound::Host { kind: LimitKind::Machine, .. } => "machine",
            Bound::Host { .. } => "cgroup",
        };
        match 20 * (self.whole() - self.bytes) > self.whole() {
            true => format!("{room} of the {owner}'s {whole} was left for it"),
            false => format!("the {owner} has {whole}"),
        }
    }
}

/// For a recording that has no census of models.
fn card_of(gpu: &GpuCensus) -> Card {
    let &GpuCensus { device, reported, card_bytes, card_used, reserved, .. } = gpu;
    let foreign = gpu.parts.iter().filter(|part| part.region() == Region::Foreign).map(|part| part.bytes).sum();
    Card { device, reported, card_bytes, card_used, reserved, foreign, ..Card::default() }
}
