//! The first question: is a rise many things piling up, or one piece of work getting larger?

use memwhy_record::{HolderKind, Phase, SiteBytes, SiteKind, StepKind};

use super::Reason;
use super::case::Case;
use super::passes::{self, Passes};
use super::trend::Shape;
use super::tuning::*;
use crate::evidence::{Held, MODULE, OPTIMIZER, PARAMETER};

impl Case<'_> {
    /// Why a rise is one piece of work that gets larger, rather than many that pile up.
    pub fn is_no_accumulation(&self) -> Option<Reason> {
        if self.subject.is_in_refused_operator(self.observed) || self.is_replaced() {
            Some(Reason::Replaced)
        } else if self.subject.held.is_some_and(|held| held.is_prefetched(self.observed)) {
            Some(Reason::Prefetched)
        } else if self.is_being_built() {
            Some(Reason::BeingBuilt)
        } else {
            // A loop over a model's layers outside any `forward()` holds more and more too.
            let is_graph = self.subject.held.is_some_and(|held| is_most(held.holding.through_graph, held.bytes()));
            (is_graph && passes::of(self.observed, self.subject) == Some(Passes::One)).then_some(Reason::OnePass)
        }
    }

    /// Batches sorted by length make each step's results larger than the last, yet nothing old is kept.
    fn is_replaced(&self) -> bool {
        let work = &self.trend.clock.work;
        let at_walk = self.observed.moment(self.subject.look.time);
        let (age, series) = (|birth: usize| work.during(birth..=at_walk), &self.trend.series);
        let whole = age(self.rise.first().tick);
        let keeps_old = is_most(age(series.oldest), whole) && age(series.median) >= share(LAST_STRETCH_SHARE, whole);
        let (from_forward, outcome) = (self.phase() == Some(Phase::Forward), &self.observed.run.outcome);
        let is_working_state = from_forward
            && self.subject.is_in_library_call(self.observed)
            && (outcome.succeeded() || outcome.left_running);
        // Where one tick has the whole rise, every block is as old as it is.
        if keeps_old && self.subject.blocks() >= FEWEST_REPEATS && !(is_working_state && series.is_fresh) {
            return false;
        }
        // A vector that is reallocated can leak. Ever larger tensors that an operation is working on do not, nor does a
        // cache that replaces its items and was as large halfway through.
        let Some(held) = self.subject.held else {
            let mut first_half = series.levels.iter().enumerate().filter(|&(tick, _)| is_most(age(tick + 1), whole));
            return first_half.any(|(_, level)| level.highest >= series.largest)
                || self.main_site().is_none_or(|site| site.kind() != SiteKind::Native || site.is_pytorchs());
        };
        let is_in_flight = held.root().kind() == HolderKind::NativeRoot || held.is_temporary();
        let is_assigned_anew = match self.feeder.filter(|feeder| feeder.has_source()) {
            Some(feeder) => feeder.bound_at.is_some() && feeder.stores.is_empty(),
            None => from_forward && held.parent().is_some_and(Held::is_namespace),
        };
        is_in_flight
            || is_working_state
            || is_assigned_anew
            || !keeps_old && is_most(held.holding.through_graph, held.bytes())
    }

    /// That makes the state of one parameter after another. State that leaks gains a little with each of many steps.
    fn is_optimizers_first_update(&self, way: &[Held]) -> bool {
        let steps: u64 = self.observed.work().values().map(|work| work.steps.during(self.rise.ticks())).sum();
        self.phase() == Some(Phase::Optimizer)
            && way.iter().any(|it| it.derives_from(OPTIMIZER) && it.holder.members == 1)
            && self.subject.blocks() > FEWEST_REPEATS * steps
    }

    /// Building one model, or reading one file, takes more and more until it is done.
    fn is_being_built(&self) -> bool {
        let Some(held) = self.subject.held else { return false };
        let is_reading = self.phase() == Some(Phase::Deserialize) && self.subject.is_in_library_call(self.observed);
        let way: Vec<Held> = held.ancestry().chain(held.descent(0.0, Held::bytes)).collect();
        // A layer that is being initialised has no name yet but the local that PyTorch has its weight in.
        let is_being_initialised = held.derives_from(PARAMETER) && self.subject.is_in_library_call(self.observed);
        let is_one_model = is_being_initialised
            || way.iter().any(|it| it.derives_from(MODULE) && it.holder.members == 1)
                && way.iter().any(|it| it.derives_from(PARAMETER));
        let (with_model, _) = self.trend.model_work(self.observed, self.rise);
        let is_in_constructor = self
            .feeder
            .and_then(|feeder| feeder.loops.last())
            .is_some_and(|outermost| outermost.line.function().is_some_and(|function| function.is_constructor()));
        // A model that goes on gaining weights while it runs is a leak, but only call paths can show that. Its gradients
        // are no such gain.
        let is_gradients =
            |it: &&SiteBytes| self.observed.site(it.site).is_some_and(|site| site.phase() == Phase::Backward);
        let gradients: u64 = self.subject.sites().filter(is_gradients).map(|it| it.bytes).sum();
        let has_gradients =
            gradients >= share(LINKING_SHARE, self.subject.bytes) || is_most(gradients, self.rise.bytes());
        let is_unproven = matches!(self.trend.shape, Shape::Settled(..)) || self.feeder.is_none() || has_gradients;
        let is_librarys_value = held.container().via() == StepKind::Temporary
            && self.subject.is_in_library_call(self.observed)
            && !self.subject.may_have_exhausted(self.observed);
        // A trainer moves its model just before the first step, and Lightning moves it back after the last.
        // `_apply` calls itself, so its locals are several parts of the one model.
        let is_being_moved = (is_one_model
            || way.iter().any(|it| it.derives_from(PARAMETER)) && self.subject.is_in_library_call(self.observed))
            && self.feeder.is_none_or(|feeder| feeder.loops.is_empty())
            && self.main_site().is_some_and(|site| site.frames.iter().any(|it| it.function == "_apply"));
        // During an update, the optimizer's own list of the gradients is their nearest name.
        let is_list_of_gradients = self.phase() == Some(Phase::Backward)
            && held.container().parent().is_some_and(Held::is_namespace)
            && self.subject.is_in_library_call(self.observed);
        is_reading
            || is_list_of_gradients
            || is_being_moved
            || self.is_optimizers_first_update(&way)
            || is_librarys_value
            || is_one_model && is_unproven
            || !with_model && (is_one_model || is_in_constructor && !self.subject.may_have_exhausted(self.observed))
    }
}
