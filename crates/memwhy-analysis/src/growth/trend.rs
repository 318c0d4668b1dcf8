//! Whether some memory kept growing for as long as the code that feeds it ran, and why not.

use std::ops::RangeInclusive;

use memwhy_record::{Device, Phase};
use memwhy_report::Settling;

use super::clock::Clock;
use super::feeder::{Feeder, work_on};
use super::rise::Rise;
use super::series::Series;
use super::tuning::*;
use super::{Reason, Subject, repetition, sawtooth};
use crate::evidence::{Held, Observed};

/// All that is known of a subject's growth, before asking what it is for.
pub struct Trend<'a> {
    pub series: Series,
    pub feeders: Vec<Feeder<'a>>,
    pub clock: Clock,
    pub shape: Shape,
}

pub enum Shape {
    /// It is flat, or was made once.
    Still(Reason),
    Settled(Rise, Settling, Reason),
    /// With a reason if something other than its loop's end stopped it.
    Rising(Rise, Option<Reason>),
}

impl<'a> Trend<'a> {
    pub fn of(observed: &Observed<'a>, subject: &Subject) -> Self {
        let (series, feeders) = (Series::of(observed, subject), Feeder::all_of(observed, subject));
        let clock = Clock::of(observed, &feeders, &series);
        let mut trend = Self { series, feeders, clock, shape: Shape::Still(Reason::NoRise) };
        trend.shape = trend.find_shape(observed, subject);
        trend
    }

    /// The bytes that came at a kept-up pace. Sites that it shares can suggest more growth than it has bytes.
    pub fn grown(&self) -> u64 {
        let Shape::Rising(rise, reason) = &self.shape else { return 0 };
        let is_sawtooth = matches!(reason, Some(Reason::WaitsForCollector | Reason::GraphsNeverUsed));
        if is_sawtooth { rise.bytes() } else { rise.steady_bytes(&self.clock.work) }.min(self.series.largest)
    }

    fn find_shape(&self, observed: &Observed, subject: &Subject) -> Shape {
        let imported = subject.sites().filter(|site| observed.is_import(site.site)).map(|site| site.bytes).sum();
        if is_most(imported, subject.origins.map_or(0, |origins| origins.bytes)) {
            return Shape::Still(Reason::Imported);
        }
        let sizes = &self.series.sizes;
        // What a forked process inherited is where it starts from.
        let base = sizes.first().copied().filter(|_| observed.is_forked()).unwrap_or(0);
        let noise = share(NOISE_ERRORS, subject.origins.map_or(0, |origins| origins.error));
        let Some(whole) = Rise::of(sizes, base, least_growth(observed), noise) else {
            return Shape::Still(Reason::NoRise);
        };
        if self.series.was_refilled() {
            return match () {
                () if subject.garbage_cycles() >= Some(FEWEST_REPEATS) => {
                    Shape::Rising(whole, Some(Reason::WaitsForCollector))
                }
                () if self.keeps_unused_graphs(observed, subject) => {
                    Shape::Rising(whole, Some(Reason::GraphsNeverUsed))
                }
                () => Shape::Settled(whole, Settling::ClearedPeriodically, Reason::Refilled),
            };
        }
        let failure = self.failure_that_stopped(observed, subject, &whole);
        let end = failure.unwrap_or(self.first_unknown_tick(observed).saturating_sub(1));
        let rise = whole.clone().last_part(&self.clock.work);
        let repeats = |rise| repetition::is_shown(observed, subject, self, rise);
        let kept = self.series.sizes.last().filter(|&&size| failure.is_none() && is_most(size, self.series.largest));
        let levels_off = |rise: &Rise| {
            kept.is_some_and(|&size| rise.is_undone_by(size, &self.clock.work))
                || failure.is_none() && sawtooth::stays_under_ceiling(observed, subject, &self.series, &self.clock.work)
                || self.clock.went_on_without(observed, &self.feeders, &self.series, rise, end)
        };
        if !repeats(&rise) {
            let was_gradual = repeats(&whole) && whole.height_count() >= FEWEST_REPEATS;
            match was_gradual && levels_off(&whole) {
                true => Shape::Settled(whole, Settling::LevelledOff, Reason::LevelledOff),
                false => Shape::Still(Reason::NotRepeated),
            }
        } else if levels_off(&rise) {
            Shape::Settled(whole, Settling::LevelledOff, Reason::LevelledOff)
        } else {
            Shape::Rising(rise, failure.map(|_| Reason::StoppedByFailure))
        }
    }

    /// A tick's growth shows only in the next one's floor. So it is unknown for the last tick, and for the last two with
    /// work if the holder went in the program's teardown. Their work is no evidence against a rise.
    fn first_unknown_tick(&self, observed: &Observed) -> usize {
        let (work, series) = (&self.clock.work, &self.series);
        let last_two =
            work.last_active().into_iter().flat_map(|last| work.reached(work.before(last)).into_iter().chain([last]));
        let has_gone = |&tick: &usize| series.sizes.get(tick).is_some_and(|&size| !is_most(size, series.largest));
        let hidden = last_two.filter(has_gone).min().filter(|_| observed.was_emptied_after_the_work());
        hidden.unwrap_or(observed.last_moment())
    }

    /// The tick of a failed allocation that came as it reached its top. It did not level off, whatever came after.
    fn failure_that_stopped(&self, observed: &Observed, subject: &Subject, rise: &Rise) -> Option<usize> {
        let failures = observed.process.failures.iter().filter(|failure| Device(failure.device) == subject.device);
        let has_its_size = |&tick: &usize| {
            self.series.sizes.iter().take(tick + 1).any(|&size| size >= share(OWNING_SHARE, rise.last().bytes))
        };
        let tick = failures.map(|failure| observed.moment(failure.time)).find(has_its_size)?;
        subject.may_have_exhausted(observed).then_some(tick.max(rise.last().tick))
    }

    /// A validation loop that keeps its graphs lets go of them each epoch, as a rollout does; but only the rollout's
    /// activations are freed by a `backward()`.
    fn keeps_unused_graphs(&self, observed: &Observed, subject: &Subject) -> bool {
        let Some(held) = subject.held.filter(|_| !self.feeders.is_empty()) else { return false };
        let is_activations =
            is_most(held.holding.through_graph, held.bytes()) && is_most(held.holding.buffers, held.bytes());
        let has_many = held
            .descent(MOST, Held::bytes)
            .any(|it| it.is_item() && it.holder.members >= FEWEST_REPEATS && !it.is_internal());
        let is_added_to = self
            .feeders
            .iter()
            .any(|it| it.loops.first().is_some_and(|each| it.stores.iter().any(|store| each.has(store.line))));
        is_activations
            && (has_many || is_added_to)
            && !is_most(self.freed_in_backward(observed, 0..=usize::MAX), self.series.largest)
    }

    pub fn freed_in_backward(&self, observed: &Observed, ticks: RangeInclusive<usize>) -> u64 {
        let paths: Vec<u32> = self.feeders.iter().map(|feeder| feeder.path).collect();
        work_on(observed, &paths).fold(0, |sum, work| sum.saturating_add(work.freed_in_backward.during(ticks.clone())))
    }

    /// Whether a model ran during the rise, and whether one ran after it, if only until it ran out of memory.
    pub fn model_work(&self, observed: &Observed, rise: &Rise) -> (bool, bool) {
        let (model, last) = (observed.busy_ticks(Phase::MODEL_WORK), rise.last().tick);
        let failures = observed.process.failures.iter().filter(|failure| observed.moment(failure.time) >= last);
        let ran_out_in_model =
            failures.filter_map(|it| observed.site(it.site)).any(|site| Phase::MODEL_WORK & site.phase().bit() != 0);
        // A model too small to have a site shows only in the ticks. Those at either end also have what came just before
        // and just after.
        let has_sites = observed.process.sites.values().any(|site| Phase::MODEL_WORK & site.phase().bit() != 0);
        let during = match self.feeders.first().filter(|_| has_sites) {
            Some(feeder) => feeder.runs_model(&self.clock.scope),
            None => model.during(rise.first().tick + 1..=last.saturating_sub(1)) > 0,
        };
        (during, ran_out_in_model || model.during(last..=usize::MAX) > 0)
    }
}

pub fn least_growth(observed: &Observed) -> u64 {
    share(
        if observed.is_attached() { LEAST_GROWTH_SHARE_IF_ATTACHED } else { LEAST_GROWTH_SHARE },
        observed.thresholds().growth,
    )
}
