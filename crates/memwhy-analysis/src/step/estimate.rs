//! Fills in a step's budget from the census that was taken as it ran out.

use std::num::NonZeroU32;

use memwhy_record::{Device, LiveTensors, ModelCensus, Phase, Process};

use super::activations::Extrapolation;
use super::attention::{self, Attention};
use super::budget::{Budget, PerBatch};
use super::fixed;
use super::forest::Forest;
use super::logits::{self, Logits};
use super::room::Room;
use super::settings::Places;
use super::setup::{Checkpointing, Setup, elements, tensors};
use super::sharding::Sharding;
use crate::evidence::Observed;

/// A transformer's layer keeps about this many tensors the size of its output.
pub const OUTPUTS_PER_LAYER: f64 = 17.0;
/// An operator's backward pass has the gradient of its output and that of its input.
const GRADIENTS_IN_FLIGHT: f64 = 2.0;
/// The math kernel has the scores, their softmax and its copy with the empty rows zeroed.
const SCORES_IN_FLIGHT: f64 = 2.25;

/// How much of the forward pass the estimate rests on.
#[derive(Clone, Copy, PartialEq)]
pub enum Seen {
    Whole,
    /// The rest is taken to be like these.
    Layers {
        finished: usize,
        all: usize,
    },
    /// Without a graph each layer needs what the one that failed did.
    OneLayer,
    /// The model had returned, and the code after it has no repeats to go by.
    NotTheLoss,
    /// So the estimate may be far out.
    TooLittle,
}

pub struct Step<'a> {
    pub(super) recording: &'a memwhy_record::Recording,
    pub(super) places: Places,
    pub(super) census: &'a ModelCensus,
    pub(super) forest: Forest<'a>,
    pub(super) setup: Setup,
    pub(super) sharding: Sharding,
    pub(super) budget: Budget,
    pub(super) seen: Seen,
    pub(super) logits: Option<Logits>,
    pub(super) attention: Option<Attention>,
    /// What the activations come to in the layers alone.
    pub(super) in_layers: f64,
    gradients_now: f64,
    /// `None` if the recording does not say which card it is.
    pub(super) has_bfloat16: Option<bool>,
    pub room: Room,
    /// What it had of a GPU when it ran out, free blocks included, and the request that was refused.
    pub(super) asked_of_device: u64,
}

impl<'a> Step<'a> {
    /// `None` unless the device ran out while a model was at work on it, or was being moved to it.
    pub fn of(observed: &Observed<'a>, device: Device) -> Option<Self> {
        let census = observed.models_at_failure(device)?;
        let (forest, live) = (Forest::of(census)?, census.live?);
        let room =
            if device == Device::HOST { Room::of_host(observed, census) } else { Room::of_gpu(observed, device) }?;
        let is_in = |function: &str| {
            census.calls.iter().any(|call| call.frame.as_ref().is_some_and(|it| it.function == function))
        };
        let is_moving = census.phase() == Phase::Other && is_in("_apply");
        // A loss may be computed outside any module.
        let is_at_work = census.phase() != Phase::Other || 5 * live.forward >= live.all;
        let is_here = forest.in_model().any(|(_, module)| module.parameter_bytes > module.bytes_elsewhere);
        if !(is_moving || is_at_work && is_here) {
            return None;
        }
        let failure = observed.post_mortem(device).filter(|_| !observed.run.outcome.killed_for_memory);
        let refused = failure.map_or(0, |(failure, _)| failure.bytes);
        // What a wrapper asks for is counted with the rest of its own, and is no activation.
        let purpose = failure.and_then(|(it, _)| observed.site(it.site)?.purpose()).filter(|it| it.role().is_some());
        let request = if purpose.is_some() { 0 } else { refused };
        let setup = Setup::of(census, &forest, &observed.run.recording.start.command, None);
        let (logits, attention) =
            (logits::find(census, &forest, &setup, request), attention::find(census, &forest, &setup, request));
        let sharding = Sharding::of(census, &forest);
        let made = fixed::Made::at(observed, census, purpose.map(|purpose| (purpose, refused)));
        let budget = fixed::count(census, &forest, &setup, &sharding, &made, room.overhead);
        let mut step = Self {
            recording: observed.run.recording,
            places: Places::of(observed.run.recording),
            census,
            sharding,
            forest,
            setup,
            budget,
            seen: Seen::TooLittle,
            logits,
            attention,
            in_layers: 0.0,
            gradients_now: made.gradients,
            has_bfloat16: has_bfloat16(observed.process, device),
            asked_of_device: room.with_request(refused),
            room,
        };
        if is_moving {
            step.budget.weights += step.forest.in_model().map(|(_, module)| module.bytes_elsewhere as f64).sum::<f64>();
        } else {
            step.count_per_batch(live, request as f64);
        }
        // Whatever the model of the step says, this much was asked for.
        let asked = (room.overhead + live.all) as f64 + refused as f64;
        let unexplained = (asked - step.budget.needs()).max(0.0);
        *match census.phase() {
            Phase::Optimizer => &mut step.budget.optimizer_temporaries,
            Phase::Backward if sharding.is_one_unit() => &mut step.budget.gathered,
            _ => &mut step.budget.per_batch.activations,
        } += unexplained;
        Some(step)
    }

    pub fn needs(&self) -> u64 {
        self.budget.needs() as u64
    }

    /// As the limit counts it. Where its tensors alone would have fitted, the free blocks between them count too.
    pub fn needs_of_limit(&self) -> u64 {
        if self.shortfall() == 0 { self.needs().max(self.asked_of_device) } else { self.needs() }
    }

    /// How much more room it would have taken. Zero if only fragmentation can have made it fail.
    pub fn shortfall(&self) -> u64 {
        self.needs().saturating_sub(self.room.bytes)
    }

    /// Whether it would have fitted, with room to spare, had malloc given back what was freed.
    pub fn lacked_only_freed_heap(&self) -> bool {
        let freed = self.budget.freed_heap as u64;
        !self.is_rough() && freed >= (2 * self.shortfall()).max(self.room.bytes / 5)
    }

    pub fn is_rough(&self) -> bool {
        matches!(self.seen, Seen::TooLittle | Seen::NotTheLoss)
    }

    fn count_per_batch(&mut self, live: LiveTensors, request: f64) {
        let (census, setup, blocks) = (self.census, &self.setup, self.forest.blocks());
        let (logit_count, scores) =
            (self.logits.as_ref().map_or(0.0, |it| it.elements), self.attention.as_ref().map_or(0.0, |it| it.bytes));
        let keeps = setup.records_graph && setup.checkpointing != Checkpointing::On;
        let is_accounted = request > 0.0
            && (request >= 0.99 * setup.activation_bytes() * logit_count && logit_count > 0.0
                || request >= scores / 4.0 && scores > 0.0);
        let plain_request = if is_accounted { 0.0 } else { request };
        let largest_tensor =
            tensors(census).filter(|it| it.has_graph).map(|it| elements(it) * f64::from(it.element_bytes));
        let largest_tensor = largest_tensor
            .filter(|&bytes| bytes <= live.forward as f64 && (logit_count == 0.0 || bytes < logit_count))
            .fold(0.0, f64::max);

        let (mut kept, mut temporaries);
        if matches!(census.phase(), Phase::Backward | Phase::Optimizer) {
            let whole = live.forward_at_backward() as f64;
            kept = (whole - logits::BYTES_KEPT_BY_LOSS * logit_count).max(whole / 10.0);
            let in_backward = (live.backward as f64 - self.gradients_now - 2.0 * 4.0 * logit_count).max(0.0);
            // The whole gradients of one unit dwarf all else, and are counted with its weights.
            temporaries = if census.phase() == Phase::Backward && !self.sharding.is_one_unit() {
                in_backward + plain_request
            } else {
                0.0
            };
            (self.seen, self.in_layers) = (Seen::Whole, kept);
        } else {
            (kept, self.in_layers, self.seen) = self.extrapolate(live, if keeps { plain_request } else { 0.0 });
            kept -= self.logits.as_ref().map_or(0.0, |logits| logits.alive);
            let running = blocks
                .iter()
                .find(|&&block| self.forest.is_running[block])
                .map_or(0.0, |&block| self.forest.kept[block]);
            // A layer that keeps nothing has all that it has made so far as temporaries.
            let passing = if keeps { 0.0 } else { running % if scores > 0.0 { scores } else { f64::INFINITY } };
            temporaries = passing + GRADIENTS_IN_FLIGHT * plain_request.max(largest_tensor);
        }
        let layer_count = blocks.len().max(1) as f64;
        if setup.records_graph && !keeps {
            temporaries = temporaries.max(OUTPUTS_PER_LAYER * self.in_layers / layer_count);
        }
        let casts = setup.autocasts == Some(true) && setup.has_float32_weights && keeps;
        let cast_weights = if casts { (self.forest.parameters[self.forest.model] / 2.0).min(kept / 2.0) } else { 0.0 };
        let kept_scores = if keeps { (scores * layer_count).min(0.9 * (kept - cast_weights)) } else { 0.0 };
        kept = (kept - cast_weights - kept_scores).max(0.0);
        let each_logit = if setup.records_graph { logits::BYTES_IN_TRAINING } else { setup.activation_bytes() };
        let logits_now =
            self.logits.as_ref().map_or(0.0, |it| it.alive + if is_accounted && scores == 0.0 { request } else { 0.0 });
        self.budget.cast_weights = cast_weights.max(0.0);
        self.budget.per_batch = PerBatch {
            activations: kept,
            kept_scores: kept_scores.max(0.0),
            logits: (each_logit * logit_count).max(logits_now),
            passing_scores: if scores > 0.0 { SCORES_IN_FLIGHT * scores + temporaries } else { 0.0 },
            temporaries,
            ..self.budget.per_batch
        };
    }

    /// What the whole forward pass keeps, the part of that in the layers, and what that rests on.
    fn extrapolate(&self, live: LiveTensors, request: f64) -> (f64, f64, Seen) {
        let (forest, blocks, setup) = (&self.forest, self.forest.blocks(), &self.setup);
        let whole = Extrapolation::new(forest, request);
        let (finished, is_in_layer) =
            (whole.finished(blocks).len(), blocks.iter().any(|&block| forest.is_running[block]));
        let in_layers = |bytes: &dyn Fn(usize) -> f64| blocks.iter().map(|&block| bytes(block)).sum::<f64>();
        let has_logits = self.logits.as_ref().is_some_and(|logits| logits.alive > 0.0);
        let has_returned = !forest.is_running[forest.model]
            || !is_in_layer && (has_logits || finished == blocks.len() && finished > 0);
        let seen = match () {
            () if !forest.is_running[forest.model] && self.logits.is_none() => Seen::NotTheLoss,
            () if has_returned => Seen::Whole,
            () if finished > 0 => Seen::Layers { finished, all: blocks.len() },
            () => Seen::TooLittle,
        };
        let attributed: f64 = forest.roots().map(|root| forest.kept[root]).sum();
        let passing = in_layers(&|block| if forest.is_running[block] { forest.kept[block] } else { 0.0 });
        let keeps_every_layer = setup.records_graph && (finished > 0 || setup.checkpointing != Checkpointing::On);
        if attributed == 0.0 && keeps_every_layer && is_in_layer {
            // Python 3.10 does not tell which module made a tensor, so each layer that ran gets an equal share.
            let all = live.forward as f64 * blocks.len() as f64 / (finished as f64 + 0.5);
            (all, all, seen)
        } else if keeps_every_layer || setup.has_key_value_cache && finished > 1 {
            // A stack that has not begun, such as a decoder, keeps as much for each weight and token as this one.
            let stacks = forest.stacks();
            let has_begun =
                |stack: &&&[usize]| stack.iter().any(|&block| forest.is_running[block] || forest.kept[block] > 0.0);
            let waiting: f64 = stacks
                .iter()
                .filter(|stack| is_in_layer && setup.records_graph && !has_begun(stack))
                .map(|it| forest.weights_of(it))
                .sum();
            let tokens = setup
                .target_length
                .zip(setup.length)
                .map_or(1.0, |(target, source)| target as f64 / source.max(1) as f64);
            let in_this = in_layers(&|block| whole.of(block));
            let in_others = in_this * tokens * waiting / forest.weights_of(blocks).max(1.0);
            (
                live.forward as f64 - forest.kept[forest.model] + whole.of(forest.model) + in_others,
                in_this + in_others,
                seen,
            )
        } else {
            let seen = if is_in_layer && !setup.records_graph { Seen::OneLayer } else { seen };
            (live.forward as f64 - passing, 0.0, seen)
        }
    }
}

/// Below compute capability 8.0 bfloat16 is emulated, and attention in it falls back to the math kernel, which takes far more.
pub(super) fn has_bfloat16(process: &Process, device: Device) -> Option<bool> {
    const FIRST_MAJOR_VERSION: u32 = 8;
    if device == Device::HOST {
        return Some(true);
    }
    let gpu = process.cuda.as_ref()?.gpus.iter().find(|gpu| gpu.device == device.0)?;
    let major: NonZeroU32 = gpu.compute_capability.split('.').next()?.parse().ok()?;
    Some(major.get() >= FIRST_MAJOR_VERSION)
}
