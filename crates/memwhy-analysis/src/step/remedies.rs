//! Ranks the changes, alone or together, by whether the step would then fit.

use memwhy_record::Device;
use memwhy_report::{Finding, Remedy, Setting};

use super::budget::Budget;
use super::changes::Change;
use super::estimate::Step;
use super::settings::whereabouts;

/// The allocator cannot fill its limit to the last byte.
const USABLE_SHARE: f64 = 0.97;
/// What grows with the batch is the estimated part, and the part that fragments.
const MARGIN_PER_BATCH: f64 = 1.08;
/// There it also leaves freed heap behind.
const MARGIN_ON_HOST: f64 = 1.3;
/// Each is one huge block, and the segment of a freed one is soon pinned by something small.
const MARGIN_OF_LOGITS: f64 = 1.15;
const LEAST_SAVING: f64 = 0.05;
const MOST_REMEDIES: usize = 5;

impl Step<'_> {
    /// For whichever finding explains the failure.
    pub fn add_figures(&self, finding: &mut Finding) {
        (finding.needs_bytes, finding.largest_batch) = (Some(self.needs()), self.largest_batch());
        finding.prove("step", self.against_room());
    }

    /// The best first.
    pub fn remedies(&self) -> Vec<Remedy> {
        let changes = self.possible_changes();
        let mut singles: Vec<Remedy> = changes.iter().filter_map(|&change| self.remedy(&[change])).collect();
        singles.sort_by_key(|remedy| match remedy.fits {
            Some(true) => 0,
            None if self.is_rough() => 0,
            _ => remedy.needs_bytes,
        });
        let is_enough = |remedy: &Remedy| remedy.fits.unwrap_or(self.is_rough());
        if !singles.first().is_some_and(is_enough) {
            // Sets of changes, as bits: the fewest first, and then the mildest.
            let mut sets: Vec<u32> = (1..1 << changes.len()).filter(|set: &u32| set.count_ones() > 1).collect();
            sets.sort_by_key(|&set| (set.count_ones(), set));
            let members = |set: u32| {
                (0..).zip(&changes).filter(|(bit, _)| set >> bit & 1 == 1).map(|(_, &it)| it).collect::<Vec<_>>()
            };
            let combined = sets.into_iter().filter_map(|set| self.remedy(&members(set))).find(is_enough);
            singles.splice(0..0, combined);
        }
        singles.truncate(MOST_REMEDIES);
        singles
    }

    /// `None` if the pass is a part of training.
    pub fn without_gradients(&self) -> Option<Remedy> {
        self.possible_changes().contains(&Change::NoGradients).then(|| self.remedy(&[Change::NoGradients]))?
    }

    /// With nothing else changed.
    pub fn largest_batch(&self) -> Option<u64> {
        self.largest_batch_for(&self.budget).filter(|_| !self.is_rough() && self.setup.batch.is_some())
    }

    /// For a model that is split between devices: how much of its weights this one has room to work with.
    pub fn weights_that_fit(&self) -> Option<u64> {
        const PARTS: u32 = 64;
        let with_share = |share: f64| {
            let Budget { weights, gradients, optimizer_state, optimizer_temporaries, .. } = self.budget;
            let [weights, gradients, optimizer_state, optimizer_temporaries] =
                [weights, gradients, optimizer_state, optimizer_temporaries].map(|bytes| bytes * share);
            Budget { weights, gradients, optimizer_state, optimizer_temporaries, ..self.budget }
        };
        let is_split = self.forest.in_model().any(|(_, module)| module.bytes_elsewhere > 0);
        let mut budgets = (1..PARTS).rev().map(|part| with_share(f64::from(part) / f64::from(PARTS)));
        budgets.find(|budget| is_split && self.fits(budget)).map(|budget| budget.weights as u64)
    }

    fn with_margin(&self, budget: &Budget) -> Budget {
        let margin = if self.device() == Device::HOST { MARGIN_ON_HOST } else { MARGIN_PER_BATCH };
        Budget { per_batch: budget.per_batch.times(margin), ..*budget }
    }

    fn fits(&self, budget: &Budget) -> bool {
        let mut padded = self.with_margin(budget);
        padded.per_batch.logits *= MARGIN_OF_LOGITS;
        padded.needs() <= self.usable()
    }

    /// What the step is now did not fit, whatever the estimate says.
    fn usable(&self) -> f64 {
        USABLE_SHARE * (self.room.bytes as f64).min(self.budget.needs())
    }

    /// Where it is not known, batches are percentages of it.
    fn present_batch(&self) -> u64 {
        self.setup.batch.unwrap_or(100)
    }

    fn with_batch(&self, budget: &Budget, batch: u64) -> Budget {
        let share = batch as f64 / self.present_batch() as f64;
        Budget {
            per_batch: budget.per_batch.times(share),
            accumulates: budget.accumulates || self.setup.trains,
            ..*budget
        }
    }

    fn largest_batch_for(&self, budget: &Budget) -> Option<u64> {
        let (mut fitting, mut failing) = (0, self.present_batch());
        while failing - fitting > 1 {
            let middle = fitting.midpoint(failing);
            *(if self.fits(&self.with_batch(budget, middle)) { &mut fitting } else { &mut failing }) = middle;
        }
        Some(fitting).filter(|&batch| batch > 0)
    }

    /// One that divides the present batch, so that accumulation gives the same updates. One, if none fits.
    fn batch_to_suggest(&self, budget: &Budget) -> u64 {
        const MOST_TRIED: usize = 4096;
        let (present, largest) = (self.present_batch(), self.largest_batch_for(budget).unwrap_or(1));
        let largest = if self.is_rough() { largest.div_ceil(2) } else { largest };
        (largest.div_ceil(2)..=largest).rev().take(MOST_TRIED).find(|batch| present % batch == 0).unwrap_or(largest)
    }

    /// A step that died in its first forward pass had freed next to nothing yet. One that gets through will.
    fn freed_heap_to_come(&self, changes: &[Change], budget: &Budget) -> f64 {
        if self.device() != Device::HOST || changes.contains(&Change::ReturnFreedHeap) {
            return 0.0;
        }
        (self.with_margin(budget).needs() - budget.needs() - budget.freed_heap).max(0.0)
    }

    /// `None` if it saves next to nothing.
    fn remedy(&self, changes: &[Change]) -> Option<Remedy> {
        if changes.iter().any(|one| changes.iter().any(|&other| one.excludes(other))) {
            return None;
        }
        let changed = changes.iter().fold(self.budget, |budget, &change| self.apply(change, budget));
        let batch = self.batch_to_suggest(&changed);
        let budget = if changes.contains(&Change::SmallerBatch) { self.with_batch(&changed, batch) } else { changed };
        let settings: Vec<_> = changes.iter().map(|&change| self.settings_for(change, batch)).collect();
        let text = |(&change, settings): (&Change, &Option<Vec<Setting>>)| {
            let places = whereabouts(settings.as_deref().unwrap_or_default(), &self.recording.start.working_folder);
            self.advisor().advice(change, batch) + &places
        };
        let texts: Vec<String> = changes.iter().zip(&settings).map(text).collect();
        let mut settings = settings.into_iter().collect::<Option<Vec<_>>>().into_iter().flatten().flatten();
        let (fits, may_fit) = (self.fits(&budget), budget.needs() <= self.usable());
        let to_come = if may_fit { self.freed_heap_to_come(changes, &budget) } else { 0.0 };
        (fits || budget.needs() <= (1.0 - LEAST_SAVING) * self.budget.needs()).then(|| Remedy {
            text: format!("{}{}", if texts.len() > 1 { "Do these together. " } else { "" }, texts.join(" ")),
            setting: settings.next(),
            other_settings: settings.collect(),
            needs_bytes: (budget.needs() + to_come) as u64,
            fits: if fits { (!self.is_rough()).then_some(true) } else { (!may_fit).then_some(false) },
        })
    }
}
