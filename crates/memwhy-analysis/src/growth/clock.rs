//! The work against which one subject's growth is measured.

use memwhy_record::Phase;

use super::feeder::{Feeder, allocated_on, work_on};
use super::rise::Rise;
use super::series::Series;
use super::tuning::is_most;
use crate::evidence::{ANY_WORK, Counter, Observed};

pub struct Clock {
    /// All that the feeding code did.
    pub work: Counter,
    /// The call paths of that code. Empty in a recording that has none.
    pub scope: Vec<u32>,
}

impl Clock {
    pub fn of(observed: &Observed, feeders: &[Feeder], series: &Series) -> Self {
        let mut scope: Vec<u32> = feeders.iter().flat_map(Feeder::scope).collect();
        scope.sort_unstable();
        scope.dedup();
        let work = if scope.is_empty() { observed.busy_ticks(ANY_WORK) } else { allocated_on(observed, &scope) };
        Self { work, scope }.or_movement(observed, series)
    }

    /// Without call paths, how far the sites' levels moved is a lower bound on what they allocated.
    fn or_movement(self, observed: &Observed, series: &Series) -> Self {
        let moved = Counter::of_gains(series.movements());
        let is_better = self.scope.is_empty() && moved.total() > 0 && !observed.run.recording.is_snapshot;
        if is_better { Self { work: moved, ..self } } else { self }
    }

    /// Whether the feeding code went on without the rise, up to the tick `end`: the line that allocates it, the training
    /// steps, or any other line that had kept pace with it.
    /// Each part is asked by itself, since a cache's hits may allocate far less than its misses did.
    pub fn went_on_without(
        &self,
        observed: &Observed,
        feeders: &[Feeder],
        series: &Series,
        rise: &Rise,
        end: usize,
    ) -> bool {
        if !self.scope.is_empty() {
            let mut own = feeders.iter().take(1).filter_map(Feeder::own_work).map(|work| &work.allocated);
            return own.any(|work| rise.has_levelled_off(work, end))
                || work_on(observed, &self.scope).any(|work| {
                    rise.keeps_pace_with(&work.allocated)
                        && rise.has_levelled_off_by_samples(&work.allocated, work.visits.total(), end)
                        || rise.has_levelled_off(&work.steps, end)
                });
        }
        let shows = |work: &Counter| rise.keeps_pace_with(work) && rise.has_levelled_off(work, end);
        // An evaluation may use the same sites as the training before it.
        let training = observed.busy_ticks(Phase::TRAINING);
        if is_most(training.during(rise.ticks()), rise.height_count()) {
            return shows(&training);
        }
        shows(&self.work) || shows(&Counter::of_gains(series.movements().map(|moved| moved.min(1))))
    }

    /// The calls of `backward()` on the path that has most of them. A GAN's step has two, on different lines.
    pub fn steps<'a>(&self, observed: &Observed<'a>) -> Option<(u32, &'a Counter)> {
        let work = observed.work();
        let all = self.scope.iter().filter_map(|&path| Some((path, &work.get(&path)?.steps)));
        all.filter(|(_, steps)| steps.total() > 0).max_by_key(|(_, steps)| steps.total())
    }
}
