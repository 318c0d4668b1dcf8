//! A step in words: what it needs, how sure that is, and the command that would settle it.

use memwhy_record::{Device, Phase};
use memwhy_report::Part;
use memwhy_report::units::{self, bytes};

use super::attention::Kernel;
use super::budget::{Budget, Kind};
use super::estimate::{Seen, Step};
use super::fit_command::how_to_measure;
use super::optimizers;
use super::settings::{BATCH, LENGTH};
use super::sharding::Wrapper;
use crate::evidence::peaks;

impl Step<'_> {
    pub(super) fn device(&self) -> Device {
        Device(self.census.device)
    }

    pub(super) fn in_words(&self, needs: f64) -> String {
        format!("{} {}", if self.is_rough() { "very roughly" } else { "about" }, bytes(needs as u64))
    }

    /// `the step needs about 30.1 GiB, and the card has 12.0 GiB`.
    pub fn against_room(&self) -> String {
        let (needs, room) = (self.in_words(self.needs_of_limit() as f64), self.room.in_words());
        let free = if self.needs_of_limit() > self.needs() { " with the free blocks between its tensors" } else { "" };
        let close =
            if self.needs_of_limit() <= self.room.bytes { ", which leaves too little for the allocator" } else { "" };
        format!("the step needs {needs}{free}, and {room}{close}")
    }

    /// What the model was called with: `int64[2, 4096]`.
    pub fn input(&self) -> Option<String> {
        self.setup.input.as_ref().map(|it| format!("{}{:?}", it.dtype, it.sizes))
    }

    pub fn has_attention(&self) -> bool {
        self.attention.is_some()
    }

    /// Whether much of it is tensors that the model did not make.
    pub fn has_other_data(&self) -> bool {
        self.budget.other > 0.1 * self.budget.needs()
    }

    /// Of the peak that it would have reached, largest first.
    pub fn parts(&self) -> Vec<Part> {
        peaks::largest_first(self.budget.at_peak().into_iter().map(|(kind, bytes)| (self.name_of(kind), bytes as u64)))
    }

    fn name_of(&self, kind: Kind) -> String {
        let is_foreach = self.census.optimizers.iter().any(|it| optimizers::updates_all_at_once(it, self.device()));
        let name = match kind {
            Kind::Overhead if self.device() == Device::HOST => "Python and its libraries",
            Kind::Overhead => "the CUDA context",
            Kind::FreedHeap => "freed heap",
            Kind::Weights => "weights",
            Kind::Other => "data outside the model",
            Kind::Buckets if self.sharding.wrapper == Wrapper::Ddp => "DDP's buckets",
            Kind::Buckets => "DeepSpeed's bucket",
            Kind::Workspaces => "cuBLAS's workspaces",
            Kind::Gathered => "gathered weights and gradients",
            Kind::OptimizerState => "optimizer state",
            Kind::OptimizerTemporaries if is_foreach => "the optimizer's `foreach` temporaries",
            Kind::OptimizerTemporaries => "the optimizer's temporaries",
            Kind::Gradients => "gradients",
            Kind::Activations if self.setup.has_key_value_cache && !self.setup.records_graph => {
                "the KV cache and activations"
            }
            Kind::Activations => "activations",
            Kind::Logits => "logits and their float32 copies",
            Kind::Scores => "attention scores",
        };
        name.to_owned()
    }

    /// Why the largest part is as large as it is.
    pub fn mechanism(&self) -> String {
        let is_movable = |kind| !matches!(kind, Kind::Overhead | Kind::Weights);
        let parts = self.budget.at_peak();
        let total = |kind: &Kind| parts.iter().filter(|part| part.0 == *kind).map(|part| part.1).sum::<f64>() as u64;
        // The update's temporaries may be the smallest part, and still all that is over.
        let is_over = |kind: &Kind| *kind == Kind::OptimizerTemporaries && total(kind) > self.shortfall();
        let kinds = || parts.iter().map(|part| part.0).filter(|&kind| is_movable(kind));
        let largest =
            kinds().find(is_over).or(kinds().max_by_key(total)).filter(|kind| 10 * total(kind) >= self.needs());
        let batch = self.setup.batch.map_or(String::new(), |batch| format!(" of {batch}"));
        match (largest, &self.logits, self.attention.as_ref().map(|it| it.kernel)) {
            (Some(Kind::Logits), Some(logits), _) => format!(
                "The logits have {} numbers for each of {} tokens, and the loss makes several float32 copies of them.",
                units::count(logits.vocabulary),
                units::count((logits.elements / logits.vocabulary as f64) as u64)
            ),
            (Some(Kind::Scores), _, Some(Kernel::Math(_))) => {
                "`scaled_dot_product_attention` fell back to the math kernel, which makes a score for each pair of tokens in each head.".to_owned()
            }
            (Some(Kind::Scores), ..) => "This attention makes a score for each pair of tokens in each head.".to_owned(),
            (Some(Kind::OptimizerTemporaries), ..) => "The update needs temporaries beside the weights, their gradients and its state.".to_owned(),
            (Some(Kind::OptimizerState | Kind::Gradients), ..) if self.sharding.wrapper == Wrapper::Ddp && self.sharding.has_copies() => {
                format!("Each of the {} ranks has all of the weights, gradients and optimizer state, whatever the batch.", self.sharding.ranks)
            }
            (Some(Kind::Gathered), ..) if self.sharding.is_one_unit() => {
                "The model is sharded as one unit, so all of its weights and gradients are gathered at once.".to_owned()
            }
            (Some(Kind::Gathered), ..) => "A sharded layer's weights and gradients are whole while it runs.".to_owned(),
            (Some(Kind::Buckets), ..) if self.sharding.wrapper != Wrapper::Ddp => {
                "DeepSpeed's bucket for gradients has the size that its config gives, however small the model is.".to_owned()
            }
            (Some(Kind::OptimizerState | Kind::Gradients), ..) => {
                "Each weight that is trained has a gradient and the optimizer's state, whatever the batch.".to_owned()
            }
            (Some(Kind::Activations), ..) if self.setup.records_graph => {
                format!("Every layer keeps its activations for the backward pass, for the whole batch{batch}.")
            }
            (Some(Kind::Activations), ..) => format!("A layer's activations are made for the whole batch{batch} at once."),
            (Some(Kind::Other), ..) => "Data that was made outside the model takes the room that the step needs.".to_owned(),
            (Some(Kind::Buckets), ..) => "DDP keeps a second copy of the gradients, in its buckets.".to_owned(),
            (Some(Kind::FreedHeap), ..) => "malloc keeps the pages of freed tensors, and cannot reuse them for larger ones.".to_owned(),
            _ => "The weights leave too little for the step.".to_owned(),
        }
    }

    /// What the estimate rests on.
    pub fn sureness(&self) -> String {
        match self.seen {
            Seen::Whole if self.census.phase() == Phase::Optimizer => {
                "It ran out in the update, so nearly all of this was measured; expect it to be within 10%.".to_owned()
            }
            Seen::Whole => {
                "The forward pass was seen through its layers, and the rest is calculated; expect it to be within 20%."
                    .to_owned()
            }
            Seen::Layers { finished, all } => format!(
                "It got through {finished} of {all} layers, and the rest are taken to be alike; expect it to be within 25%."
            ),
            Seen::OneLayer => "Nothing is kept for a backward pass, so this is what the layer that failed needs; expect it to be within 25%.".to_owned(),
            Seen::NotTheLoss => "It ran out in code outside the model, and the rest of that was not seen, so it may need far more.".to_owned(),
            Seen::TooLittle => "It did not get through one layer, so this may be far out.".to_owned(),
        }
    }

    pub fn how_to_settle(&self) -> Option<String> {
        // No size helps a step whose weights, gradients and state are too much by themselves.
        let smallest = Budget { per_batch: Default::default(), ..self.budget };
        if smallest.needs() > self.room.bytes as f64 {
            return None;
        }
        let batch = self.setup.batch.filter(|&batch| batch > 1);
        let (dimension, size) =
            batch.map(|batch| (BATCH, batch)).or(self.setup.length.map(|length| (LENGTH, length)))?;
        Some(how_to_measure(&dimension, size, self.recording, self.setup.trains))
    }
}
