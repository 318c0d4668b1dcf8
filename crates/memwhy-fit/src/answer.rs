//! What `fit` has found. Serialized, it is the public JSON.

use std::collections::{BTreeMap, BTreeSet};

use memwhy_record::{Device, Phase, Site, file_name};
use memwhy_replay::Luck;
use memwhy_report::{Part, as_text, units};
use serde::Serialize;

use crate::model::{self, Bounds, LimitKind, Model, Usage};
use crate::run::{Ending, Run, Unseen};
use crate::search::{Comparison, Search};

const MOST_LINES: usize = 5;
/// A model whose total misses a real run's by more than this share is only a rough guide.
const ROUGH_TOTAL: f64 = 0.1;
/// Real runs have found the answer if a size within this share above it did not fit.
const NEAR_FAILURE: f64 = 0.1;

#[derive(Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Answer {
    /// The one that runs out first.
    #[serde(serialize_with = "as_text")]
    #[cfg_attr(feature = "typescript", ts(as = "String"))]
    pub device: Device,
    pub rank: Option<u32>,
    pub limit_bytes: u64,
    pub limit_kind: LimitKind,
    /// The limit less its margin: the most that a run may take and still fit.
    pub usable_bytes: u64,
    /// The same for a prediction of a larger size than has fitted.
    pub planned_bytes: u64,
    /// The largest size was asked for.
    #[serde(skip)]
    pub is_search: bool,
    /// No larger size was considered.
    pub is_at_max: bool,
    /// `None` with `--at`, and if no size fits.
    pub largest: Option<u64>,
    /// A real run of that size has stayed within the limit, until it ended or its steps repeated.
    pub verified: bool,
    #[serde(skip)]
    pub basis: Basis,
    /// What the run that the answer rests on did not reach.
    #[serde(skip)]
    pub unseen: Option<Unseen>,
    pub method: Method,
    pub runs: Vec<Need>,
    /// In a search, only those that no run contradicts, and none if real runs overruled the model.
    pub predictions: Vec<Need>,
    /// Real runs found the answer, and the model disagrees with them.
    #[serde(skip)]
    pub is_overruled: bool,
    pub checks: Vec<Check>,
    /// The model's worst error in `total_bytes`, among the sizes that were run.
    pub total_error: Option<f64>,
    /// The size that the next two are for. Each is largest first.
    pub peak_size: u64,
    pub peak_by_role: Vec<Part>,
    /// Only the blocks that grow with the size.
    pub peak_by_line: Vec<Part>,
    /// What was not seen, and what else could make the answer wrong.
    pub caveats: Vec<String>,
}

/// What the largest size rests on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Basis {
    WholeRun,
    /// A run that was stopped after so many steps.
    Steps {
        count: usize,
        trains: bool,
    },
    /// A run that had more room than the limit, and whose trace fits in that.
    Replay,
    Prediction,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    Replay,
    /// The runs' allocations did not line up, so the replay is only a rough guide.
    RealRuns,
}

#[derive(Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Need {
    pub size: u64,
    /// The peak of tensors.
    pub allocated_bytes: u64,
    /// What the limit counts.
    pub total_bytes: u64,
    pub fits: bool,
    /// These two are only for a run. One that did not end well has the figures that it had reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "typescript", ts(optional))]
    pub ending: Option<Ending>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "typescript", ts(optional))]
    pub seconds: Option<f64>,
}

/// The peak of a run, beside what the runs before it had predicted.
#[derive(Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Check {
    pub size: u64,
    pub predicted_bytes: u64,
    pub measured_bytes: u64,
    pub error: f64,
    /// The figures are the peak of tensors, or in a program that has none, the total.
    pub is_of_tensors: bool,
}

/// Why there is no answer.
pub enum Refusal<'a> {
    FailsAtSmallest(&'a Run),
    /// Between these two sizes.
    NoEffect(u64, u64),
    /// Only this size could be run, which gives no slope.
    OneRun(u64),
}

impl Answer {
    /// `total_error`, if it is too large to go by the model's totals.
    pub fn rough_error(&self) -> Option<f64> {
        self.total_error.filter(|error| error.abs() > ROUGH_TOTAL)
    }
}

impl Need {
    fn predicted(size: u64, usage: Usage) -> Self {
        Self {
            size,
            allocated_bytes: usage.allocated,
            total_bytes: usage.total,
            fits: usage.fits,
            ending: None,
            seconds: None,
        }
    }
}

impl Search {
    pub fn need_of(&self, run: &Run) -> Need {
        let need = Need::predicted(run.size, model::measured(run, self.bounds()));
        Need { ending: Some(run.ending), seconds: Some(run.seconds), ..need }
    }

    /// `None` before the first run.
    pub fn answer(&self) -> Option<Result<Answer, Refusal<'_>>> {
        let (smallest, largest) =
            (self.runs.iter().min_by_key(|run| run.size)?, self.runs.iter().max_by_key(|run| run.size)?);
        let Some(whole) = self.runs.iter().find(|run| run.is_whole()) else {
            return Some(Err(Refusal::FailsAtSmallest(smallest)));
        };
        let (model, is_search) = (Model::fit(&self.runs), self.question.at.is_empty());
        let (fitting, failing) = self.known_range();
        if !self.size_has_effect() {
            return Some(Err(Refusal::NoEffect(smallest.size, largest.size)));
        } else if model.is_none() && !(is_search && failing.is_some()) {
            return Some(Err(Refusal::OneRun(whole.size)));
        }
        let expected = model.as_ref().map_or(fitting, |model| self.expected_largest(model));
        let largest = if self.is_proved(model.as_ref(), expected) { fitting } else { expected };
        let sizes = if is_search { self.sizes_around(largest) } else { self.question.at.clone() };
        let peak_size = if is_search { largest.max(self.question.step) } else { *sizes.iter().max()? };
        let predict = |size| Some(self.predict(model.as_ref()?, size));
        // At the answer all fit, so the next size shows which device it is that runs out.
        let usage = predict(peak_size + u64::from(is_search) * (self.question.step + peak_size / 16));
        let usage = usage.unwrap_or_else(|| model::measured(whole, self.bounds()));
        let (peak_by_role, peak_by_line) =
            model.as_ref().map(|model| break_down(model, &usage, peak_size)).unwrap_or_default();
        let check = |it: &Comparison| Check {
            size: it.size,
            predicted_bytes: it.predicted,
            measured_bytes: it.measured,
            error: it.error(),
            is_of_tensors: self.runs.iter().any(|run| run.size == it.size && self.need_of(run).allocated_bytes > 0),
        };
        let proof = self.runs.iter().find(|run| is_search && run.size == largest && largest == fitting);
        let basis = proof.map_or(Basis::Prediction, |run| self.basis_in(run));
        // A larger run may have been cut short where the smaller ones were not, and the model is made from the largest.
        let telling = proof.or(model.as_ref().map(|model| model.largest)).unwrap_or(whole);
        let mut caveats = self.caveats(telling, largest, is_search && usage.device() == Device::HOST);
        caveats.extend(self.on_given_card(model.as_ref(), &usage, largest));
        let (usable_bytes, planned_bytes) = less_margins(&usage);
        let mut answer = Answer {
            device: usage.device(),
            rank: usage.track.and_then(|track| track.rank),
            limit_bytes: usage.limit,
            limit_kind: usage.kind,
            usable_bytes,
            planned_bytes,
            is_search,
            is_at_max: self.is_at_max(largest),
            largest: Some(largest).filter(|&size| is_search && size > 0),
            verified: matches!(basis, Basis::WholeRun | Basis::Steps { .. }) && telling.unseen.is_none(),
            basis,
            unseen: telling.unseen,
            method: if self.lines_up() { Method::Replay } else { Method::RealRuns },
            runs: self.runs.iter().map(|run| self.need_of(run)).collect(),
            predictions: Vec::new(),
            is_overruled: false,
            total_error: model.as_ref().and_then(|model| self.total_error(model)),
            checks: self.comparisons.iter().map(check).collect(),
            peak_size,
            peak_by_role,
            peak_by_line,
            caveats,
        };
        if let Some(model) = &model {
            answer.is_overruled = proof.is_some() && self.overrules(model, &answer);
            answer.predictions = sizes.into_iter().filter_map(|size| self.prediction(model, &answer, size)).collect();
        }
        Some(Ok(answer))
    }

    /// Up to a size that has fitted, the allocator is known to have had luck enough.
    fn predict(&self, model: &Model, size: u64) -> Usage {
        model.predict_with(if size <= self.known_range().0 { Luck::Good } else { Luck::Bad }, size, self.bounds())
    }

    fn total_error(&self, model: &Model) -> Option<f64> {
        let error = |run: &Run| {
            let (predicted, measured) = (self.predict(model, run.size), model::measured(run, self.bounds()));
            (predicted.track == measured.track).then(|| predicted.total as f64 / measured.total.max(1) as f64 - 1.0)
        };
        self.runs.iter().filter(|run| run.is_whole()).filter_map(error).max_by(|a, b| a.abs().total_cmp(&b.abs()))
    }

    /// Whether real runs leave the model nothing to decide, and show it to be wrong. The answer must have been run.
    fn overrules(&self, model: &Model, answer: &Answer) -> bool {
        let (fitting, failing) = self.known_range();
        let is_near = |size: u64| (size - self.question.step) as f64 <= (1.0 + NEAR_FAILURE) * fitting as f64;
        let is_wrong = answer.rough_error().is_some()
            || self.predict(model, fitting).total > answer.usable_bytes
            || failing.is_some_and(|size| self.predict(model, size).fits);
        let is_bounded = answer.is_at_max || failing.is_some_and(|size| is_near(size) || !self.lines_up());
        is_bounded && (is_wrong || !self.lines_up())
    }

    /// `None` in a search, where the real runs say otherwise.
    fn prediction(&self, model: &Model, answer: &Answer, size: u64) -> Option<Need> {
        let ((fitting, failing), usage) = (self.known_range(), self.predict(model, size));
        let (has_fitted, has_failed) = (size <= fitting, failing.is_some_and(|failing| size >= failing));
        // A size that is known to fit needs only a run's margin.
        let fits = usage.fits || has_fitted && usage.total <= less_margins(&usage).0;
        let is_contradicted = answer.is_overruled || if fits { has_failed } else { has_fitted };
        (!answer.is_search || !is_contradicted)
            .then(|| Need::predicted(size, Usage { fits: fits && !has_failed, ..usage }))
    }

    /// Predictions at even steps across all the sizes that `answer` speaks of, and its own, by size.
    pub fn curve(&self, answer: &Answer) -> Vec<Need> {
        const POINTS: u64 = 40;
        let Some(model) = Model::fit(&self.runs) else { return Vec::new() };
        let step = self.question.step;
        let named = answer.runs.iter().chain(&answer.predictions).map(|need| need.size);
        let most = named.clone().max().unwrap_or(step);
        let even = (1..=POINTS).map(|point| (most * point / POINTS / step * step).max(step));
        let sizes: BTreeSet<u64> = named.chain(even).collect();
        sizes.into_iter().filter_map(|size| self.prediction(&model, answer, size)).collect()
    }

    /// Whether real runs have come as near to the answer as they are meant to.
    fn is_proved(&self, model: Option<&Model>, expected: u64) -> bool {
        const NEAR: f64 = 0.9;
        let (fitting, failing) = self.known_range();
        model.is_none() || failing.is_some() && !self.lines_up() || fitting as f64 >= NEAR * expected as f64
    }

    fn sizes_around(&self, largest: u64) -> Vec<u64> {
        let step = self.question.step;
        let sizes = [largest / 4, largest / 2, largest, largest + step, 2 * largest].map(|size| size / step * step);
        let mut sizes: Vec<u64> = sizes.into_iter().filter(|&size| size > 0).collect();
        sizes.sort_unstable();
        sizes.dedup();
        sizes
    }

    fn basis_in(&self, run: &Run) -> Basis {
        match run.ending {
            _ if model::needs_replay(run, self.bounds()) => Basis::Replay,
            Ending::Finished => Basis::WholeRun,
            _ => Basis::Steps { count: run.steps(), trains: run.trains },
        }
    }

    /// A user is likely to give the figure on the card's box.
    fn on_given_card(&self, model: Option<&Model>, usage: &Usage, largest: u64) -> Option<String> {
        /// An A10 of "24 GB" has 22.5 GiB.
        const LEAST_OF_ADVERTISED: f64 = 0.93;
        let limit = self.question.limit.filter(|_| usage.device() != Device::HOST)?;
        let least = (LEAST_OF_ADVERTISED * limit as f64) as u64;
        let there = model.map_or(0, |it| it.largest_size(Luck::Bad, Bounds::Given(least), self.question.step, largest));
        let there =
            if (1..largest).contains(&there) { format!(", in which {there} should fit") } else { String::new() };
        Some(format!(
            "--limit is taken to be the total that `torch.cuda.mem_get_info()` gives on that card, and {:.0}% of it is left free. A card \
             that is sold as this size may have only {}{there}.",
            100.0 * (1.0 - model::SHARE_OF_GIVEN_CARD),
            units::bytes(least)
        ))
    }

    fn is_at_max(&self, size: u64) -> bool {
        size + self.question.step > self.question.most && self.question.at.is_empty()
    }

    /// `telling` is the run that the answer rests on.
    fn caveats(&self, telling: &Run, largest: u64, is_on_host: bool) -> Vec<String> {
        let mut caveats = Vec::new();
        let steps = telling.steps();
        let more_time = if telling.ending == Ending::TimeLimit { "Raise --time-limit, or shorten" } else { "Shorten" };
        caveats.extend(match telling.unseen {
            Some(Unseen::Training) => Some(format!(
                "The program has an optimizer or a trainer, and was stopped before any `backward()`. Training needs far more than this. \
                 {more_time} what comes before the training."
            )),
            Some(Unseen::Update) => Some(format!(
                "The program was stopped after {steps} steps, before its optimizer made its state, which needs more. {more_time} the \
                 accumulation."
            )),
            Some(Unseen::RepeatingSteps) => Some(
                "The program was stopped at the time limit, before its steps were seen to repeat, so its peak may come later. Raise --time-limit."
                    .to_owned(),
            ),
            None => (telling.ending == Ending::Settled).then(|| format!(
                "The program was stopped after {steps} steps, so what comes later was not seen: {}evaluation, saving, longer inputs, a leak.",
                if telling.trains { "" } else { "any training, " }
            )),
        });
        let on_gpus = telling.tracks.values().filter(|track| track.card.is_some());
        if let Some(names) = on_gpus.map(|track| &track.settings.unmodelled).find(|names| !names.is_empty()) {
            caveats.push(format!(
                "The model of the allocator does not follow {} in PYTORCH_ALLOC_CONF, so a size that was not run may need more.",
                units::list(names)
            ));
        }
        if is_on_host && telling.on_host().next().is_some() {
            caveats.push(
                "In RAM the peak differs from run to run with malloc's freed heap. Stay a tenth below this size."
                    .to_owned(),
            );
        }
        let taken = self.question.host.taken;
        if is_on_host && self.question.limit.is_none() && taken > 0 {
            caveats.push(format!("Each total includes the {} that other processes have.", units::bytes(taken)));
        }
        if telling.tracks.values().any(|track| track.sequence.has_uneven_steps()) {
            caveats.push("The steps differ in size, so a later one may need more. Pad every batch to the longest for a safe answer.".to_owned());
        }
        if let Some(run) = self.runs.iter().find(|run| run.was_refused_by_gpu && run.is_whole()) {
            caveats.push(format!(
                "At {} cuDNN was refused a workspace and chose a leaner plan, which may be slower.",
                run.size
            ));
        }
        if let Some(run) = self.runs.iter().filter(|run| run.ending == Ending::Failed).min_by_key(|run| run.size) {
            let words = run.last_words.as_ref().map_or(String::new(), |words| format!(": {words}"));
            caveats.push(format!("At {} the program failed, and not for memory{words}", run.size));
        }
        if self.is_at_max(largest) {
            caveats.push(format!("No size above {} was considered (--max).", self.question.most));
        }
        caveats
    }
}

/// The most that fits: of a run, and of a prediction.
fn less_margins(usage: &Usage) -> (u64, u64) {
    let (of_run, of_prediction) = match (usage.track, usage.kind) {
        (None, _) => (model::HOST_SHARE_THAT_FITS, model::HOST_SHARE_TO_PLAN_FOR),
        (_, LimitKind::Given) => (model::SHARE_OF_GIVEN_CARD, model::SHARE_OF_GIVEN_CARD),
        _ => return (usage.limit, usage.limit),
    };
    ((of_run * usage.limit as f64) as u64, (of_prediction * usage.limit as f64) as u64)
}

fn break_down(model: &Model, usage: &Usage, size: u64) -> (Vec<Part>, Vec<Part>) {
    let (mut by_role, mut by_line) = (BTreeMap::new(), BTreeMap::new());
    for (track, scaling) in model.tracks_of(usage) {
        for (block, bytes) in scaling.alive_at_peak(size) {
            let (site, grows) = (track.sites.get(&scaling.sequence.blocks[block].site), scaling.blocks[block].grows());
            *by_role.entry(role(site.map_or(Phase::Other, Site::phase), grows).to_owned()).or_default() += bytes;
            if let Some(line) = site.filter(|_| grows).and_then(line_of) {
                *by_line.entry(line).or_default() += bytes;
            }
        }
    }
    let largest_first = |sums: BTreeMap<String, u64>| {
        let mut parts: Vec<Part> = sums.into_iter().map(|(name, bytes)| Part { name, bytes }).collect();
        parts.sort_by_key(|part| std::cmp::Reverse(part.bytes));
        parts
    };
    (largest_first(by_role), largest_first(by_line).into_iter().take(MOST_LINES).collect())
}

/// There is no walk under `fit`, so a block is known by what made it and by whether it grows with the size.
fn role(phase: Phase, grows: bool) -> &'static str {
    match (phase, grows) {
        (Phase::Forward, true) => "activations",
        (Phase::Forward, false) => "workspaces and cast weights",
        (Phase::Backward, true) => "the backward pass's temporaries",
        (Phase::Backward, false) => "gradients",
        (Phase::Optimizer, _) => "the optimizer",
        (_, true) => "inputs and other data",
        (_, false) => "weights and fixed data",
    }
}

/// The innermost frame outside PyTorch, which in a library's model says more than the user's one call of it.
fn line_of(site: &Site) -> Option<String> {
    let is_telling = |file: &str| !file.contains("/torch/") && !memwhy_record::source::is_generated(file);
    let frame = site.frames.iter().find(|frame| is_telling(&frame.file))?;
    Some(format!("{}:{}", file_name(&frame.file), frame.line))
}
