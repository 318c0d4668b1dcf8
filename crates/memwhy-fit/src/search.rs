//! Which size to run next: a few small ones, a larger one to check the model on, then the answer, to prove it.

use memwhy_replay::Luck;

use crate::model::{self, Bounds, HostRoom, Model, Usage};
use crate::run::{Ending, Run};

/// A batch of one runs other kernels than larger ones do.
const FIRST_MULTIPLE: u64 = 2;
const SMALL_RUNS: usize = 3;
/// A model of the small runs is not trusted further than this many times their size.
const FURTHEST_CHECK: u64 = 256;
/// The error that a model may have at a size that it has not seen.
pub const TOLERANCE: f64 = 0.03;
/// An answer is not run again to gain less than this share.
const LEAST_GAIN: f64 = 0.02;
/// Real runs narrow the answer down to this share, and the first retreat from a failure is as large.
const RESOLUTION: f64 = 0.03;

pub struct Question {
    /// If there are any, these sizes are predicted, and the largest is not looked for.
    pub at: Vec<u64>,
    pub limit: Option<u64>,
    /// Every size that is run or given as the answer is a multiple of this.
    pub step: u64,
    pub most: u64,
    pub host: HostRoom,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Trace,
    Check,
    Prove,
    /// With no model to go by.
    Search,
}

/// A run, beside what the runs before it had predicted.
pub struct Comparison {
    pub size: u64,
    pub predicted: u64,
    pub measured: u64,
}

impl Comparison {
    pub fn error(&self) -> f64 {
        self.predicted as f64 / self.measured.max(1) as f64 - 1.0
    }
}

pub struct Search {
    pub(crate) question: Question,
    pub(crate) runs: Vec<Run>,
    purposes: Vec<Purpose>,
    pub(crate) comparisons: Vec<Comparison>,
}

impl Search {
    pub fn new(question: Question) -> Self {
        Self { question, runs: Vec::new(), purposes: Vec::new(), comparisons: Vec::new() }
    }

    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    pub(crate) fn bounds(&self) -> Bounds {
        self.question.limit.map_or(Bounds::Machine(self.question.host), Bounds::Given)
    }

    fn smallest_run(&self) -> Option<u64> {
        self.runs.iter().filter(|run| run.is_whole()).map(|run| run.host_bytes).min()
    }

    /// What the next run may take of the host's memory.
    fn ceiling(&self) -> u64 {
        self.question.host.ceiling(self.smallest_run())
    }

    pub fn cut_off(&self) -> u64 {
        self.question.host.cut_off(self.smallest_run())
    }

    fn runnable(&self) -> Bounds {
        Bounds::Runnable(self.question.host, self.ceiling())
    }

    pub fn add(&mut self, mut run: Run, purpose: Purpose) {
        // A loader that drops its last batch has none to give, once that is larger than the dataset.
        if run.is_whole() && !run.has_run_model() && self.runs.iter().any(Run::has_run_model) {
            (run.ending, run.last_words) = (Ending::Failed, Some("it never called its model".to_owned()));
        }
        if run.ending == Ending::Finished && !run.trains && self.runs.iter().any(|other| other.trains) {
            (run.ending, run.last_words) = (Ending::Failed, Some("it never called `backward()`".to_owned()));
        }
        if let Some(model) = Model::fit(&self.runs).filter(|_| run.is_whole()) {
            let bounds = Bounds::Given(u64::MAX / 2);
            let (predicted, measured) = (model.predict(run.size, bounds), model::measured(&run, bounds));
            // A program that computes with NumPy has no tensors to compare.
            let is_untraced = measured.allocated == 0;
            let figure = |usage: Usage| if is_untraced { usage.total } else { usage.allocated };
            self.comparisons.push(Comparison {
                size: run.size,
                predicted: figure(predicted),
                measured: figure(measured),
            });
        }
        self.runs.push(run);
        self.purposes.push(purpose);
    }

    /// `None` once there is nothing more to learn.
    pub fn next(&self) -> Option<(u64, Purpose)> {
        if let Some(size) = self.next_small() {
            return Some((size, Purpose::Trace));
        }
        let model = Model::fit(&self.runs)?;
        if let Some(size) = self.next_check(&model) {
            return Some((size, Purpose::Check));
        }
        (self.question.at.is_empty() && self.size_has_effect()).then(|| self.next_towards_largest(&model))?
    }

    fn count(&self, purpose: Purpose) -> usize {
        self.purposes.iter().filter(|&&other| other == purpose).count()
    }

    fn is_new(&self, size: u64) -> bool {
        size > 0 && !self.question.at.contains(&size) && self.runs.iter().all(|run| run.size != size)
    }

    fn next_small(&self) -> Option<u64> {
        let Question { step, most, .. } = self.question;
        let whole = self.runs.iter().filter(|run| run.is_whole()).count();
        let has_failed = self.runs.iter().any(|run| !run.is_whole());
        let larger = (FIRST_MULTIPLE..).map(|multiple| multiple * step).take_while(|&size| size <= most);
        let next = larger.filter(|_| !has_failed && whole < SMALL_RUNS).take(64).find(|&size| self.is_new(size));
        // A program that is broken at one size is at the next too.
        let is_broken = self.runs.first().is_some_and(|run| run.ending == Ending::Failed);
        next.or(Some(step).filter(|&smallest| whole < 2 && !is_broken && self.is_new(smallest)))
    }

    /// The largest size that can be run on this machine, as far as is known.
    fn largest_runnable(&self, model: &Model) -> u64 {
        let Question { step, most, .. } = self.question;
        let failed = self
            .runs
            .iter()
            .filter(|run| !run.is_whole() && run.size > model.largest.size)
            .map(|run| run.size - step)
            .min();
        model.largest_size(Luck::Bad, self.runnable(), step, failed.unwrap_or(most))
    }

    fn next_check(&self, model: &Model) -> Option<u64> {
        let Question { step, most, .. } = self.question;
        if self.count(Purpose::Prove) + self.count(Purpose::Search) > 0 {
            return None;
        }
        let (largest, checks) = (model.largest.size, self.count(Purpose::Check));
        let small = self
            .runs
            .iter()
            .zip(&self.purposes)
            .filter(|(_, it)| **it == Purpose::Trace)
            .map(|(run, _)| run.size)
            .max()?;
        let size = match checks {
            // A check that ran out has shown nothing but a bound.
            0 | 1 if largest <= small => {
                let wanted = self
                    .question
                    .at
                    .iter()
                    .copied()
                    .max()
                    .unwrap_or_else(|| model.largest_size(Luck::Bad, self.bounds(), step, most));
                (wanted.min(self.largest_runnable(model)) / 2).min(FURTHEST_CHECK * small)
            }
            // Kernels and padding change with the size, so the curves need two points among the large ones.
            1 if !self.lines_up() || !is_mostly_matched(model, self.bounds()) => largest * 3 / 4,
            _ => return None,
        };
        Some(size / step * step).filter(|&size| size > small && self.is_new(size))
    }

    /// Whether the model was right about the latest run.
    pub(crate) fn lines_up(&self) -> bool {
        self.count(Purpose::Search) == 0
            && self.comparisons.last().is_none_or(|latest| latest.error().abs() <= TOLERANCE)
    }

    /// False if the largest run, many times the size of the smallest, took no more memory.
    pub(crate) fn size_has_effect(&self) -> bool {
        const TELLING_RATIO: u64 = 16;
        let whole = || self.runs.iter().filter(|run| run.is_whole());
        let Some((small, large)) = whole().min_by_key(|run| run.size).zip(whole().max_by_key(|run| run.size)) else {
            return true;
        };
        let [less, more] = [small, large].map(|run| model::measured(run, self.bounds()));
        let has_grown = |less: u64, more: u64| more as f64 > (1.0 + TOLERANCE) * less as f64;
        large.size < TELLING_RATIO * small.size
            || self.runs.iter().any(|run| !run.is_whole())
            || more.allocated > less.allocated
            || has_grown(small.host_bytes, large.host_bytes)
    }

    /// The largest size that has fitted, or zero, and the smallest that is known not to, if any.
    pub(crate) fn known_range(&self) -> (u64, Option<u64>) {
        let fits = |run: &&Run| model::measured(run, self.bounds()).fits;
        // A batch of one may break what larger ones do not.
        let is_too_small = |run: &Run| self.runs.iter().filter(fits).any(|other| other.size > run.size);
        let is_telling = |run: &&Run| match run.ending {
            Ending::OutOfMemory => self.would_run_out_there_too(run),
            Ending::Failed => !is_too_small(run),
            _ => true,
        };
        let failing = self.runs.iter().filter(is_telling).filter(|run| !fits(run)).map(|run| run.size).min();
        let fitting =
            self.runs.iter().filter(fits).map(|run| run.size).filter(|&size| failing.is_none_or(|it| size < it));
        (fitting.max().unwrap_or(0), failing)
    }

    /// This machine's running out says nothing of a larger one, and the ceiling on runs nothing of the machine.
    fn would_run_out_there_too(&self, run: &Run) -> bool {
        let (host, whole) = (self.question.host, self.runs.iter().find(|run| run.is_whole()));
        match (self.question.limit, run.was_refused_by_gpu) {
            (None, true) => true,
            (None, false) => host.taken + self.ceiling() >= host.bytes,
            (Some(limit), true) => whole.is_some_and(|whole| limit <= model::measured(whole, self.runnable()).limit),
            (Some(limit), false) => limit <= self.ceiling() && !whole.is_some_and(Run::uses_gpu),
        }
    }

    /// What the model gives, within what real runs have shown.
    pub(crate) fn expected_largest(&self, model: &Model) -> u64 {
        let (Question { step, most, .. }, (fitting, failing)) = (&self.question, self.known_range());
        model.largest_size(Luck::Bad, self.bounds(), *step, failing.map_or(*most, |size| size - step)).max(fitting)
    }

    fn next_towards_largest(&self, model: &Model) -> Option<(u64, Purpose)> {
        let (Question { step, most, .. }, (fitting, failing)) = (&self.question, self.known_range());
        let (expected, lines_up) = (self.expected_largest(model), self.lines_up());
        let is_contradicted = failing.is_some_and(|size| model.predict(size, self.bounds()).fits);
        let is_gain = |size: u64, least: f64| size as f64 > (1.0 + least) * fitting as f64;
        let (size, least_gain) = match failing {
            _ if lines_up && !is_contradicted && is_gain(expected, LEAST_GAIN) => (expected, LEAST_GAIN),
            // Only real runs can tell where fragmentation ends it, between the unlucky case and the lucky one.
            _ if lines_up && !is_contradicted => {
                let lucky =
                    model.largest_size(Luck::Good, self.bounds(), *step, failing.map_or(*most, |size| size - step));
                let is_here = self.is_limit_this_machines(model);
                (if is_here { fitting.midpoint(lucky + step) } else { fitting }, LEAST_GAIN / 2.0)
            }
            None => ((2 * fitting).max(expected).min(*most), LEAST_GAIN),
            // The model is seldom far out, so each retreat is twice the last, until that is as good as bisection.
            Some(failing) => {
                let failures = self.runs.iter().filter(|run| run.size >= failing).count() as i32;
                let retreat = (RESOLUTION * 2f64.powi(failures - 1) * failing as f64) as u64;
                let nearby = failing.saturating_sub(retreat.max(*step));
                let middle = fitting.midpoint(failing);
                (if lines_up { nearby.max(middle) } else { middle }, RESOLUTION / 2.0)
            }
        };
        let size = size / step * step;
        // Without a model, the supervisor's ceiling is all that guards the host.
        let may_run = match lines_up {
            true => size <= self.largest_runnable(model) || self.is_limit_this_machines(model),
            false => self.runs.iter().all(|run| run.is_whole() || run.size > size),
        };
        let purpose = if lines_up { Purpose::Prove } else { Purpose::Search };
        (is_gain(size, least_gain) && may_run && self.is_new(size)).then_some((size, purpose))
    }

    /// Whether a run that fails here would fail under the limit that was asked about.
    fn is_limit_this_machines(&self, model: &Model) -> bool {
        let limit = |bounds| model.predict(model.largest.size, bounds).limit;
        limit(self.bounds()) == limit(self.runnable())
    }
}

/// Whether nearly all of the peak is in blocks that two runs had.
fn is_mostly_matched(model: &Model, bounds: Bounds) -> bool {
    let (size, mut all, mut unmatched) = (model.largest.size, 0, 0);
    for (_, scaling) in model.tracks_of(&model.predict(size, bounds)) {
        for (block, bytes) in scaling.alive_at_peak(size) {
            all += bytes;
            unmatched += if scaling.blocks[block].is_matched { 0 } else { bytes };
        }
    }
    unmatched as f64 <= TOLERANCE * all as f64
}
