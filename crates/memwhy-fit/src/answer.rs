//! What `fit` has found. Serialized, it is the public JSON.

use std::collections::{BTreeMap, BTreeSet};

use memwhy_record::{Device, Phase, Site, file_name};
use memwhy_report::{Part, as_text};
use serde::Serialize;

use crate::allocator::Luck;
use crate::model::{self, LimitKind, Model, Usage};
use crate::run::{Ending, Run};
use crate::search::{Comparison, Search};

const MOST_LINES: usize = 5;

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
    /// The largest size was asked for.
    #[serde(skip)]
    pub is_search: bool,
    /// `None` with `--at`, and if no size fits.
    pub largest: Option<u64>,
    /// A real run of that size has fitted.
    pub verified: bool,
    pub method: Method,
    pub runs: Vec<Need>,
    pub predictions: Vec<Need>,
    pub checks: Vec<Check>,
    /// The size that the next two are for. Each is largest first.
    pub peak_size: u64,
    pub peak_by_role: Vec<Part>,
    /// Only the blocks that grow with the size.
    pub peak_by_line: Vec<Part>,
    /// What was not seen, and what else could make the answer wrong.
    pub caveats: Vec<String>,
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
}

/// Why there is no answer.
pub enum Refusal<'a> {
    FailsAtSmallest(&'a Run),
    /// Between these two sizes.
    NoEffect(u64, u64),
    /// Only this size could be run, which gives no slope.
    OneRun(u64),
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
        let luck_at = |size| if size <= fitting { Luck::Good } else { Luck::Bad };
        let predict = |size| Some(model.as_ref()?.predict_with(luck_at(size), size, self.bounds()));
        // At the answer all fit, so the next size shows which device it is that runs out.
        let usage = predict(peak_size + u64::from(is_search) * (self.question.step + peak_size / 16));
        let usage = usage.unwrap_or_else(|| model::measured(whole, self.bounds()));
        let (peak_by_role, peak_by_line) =
            model.as_ref().map(|model| break_down(model, &usage, peak_size)).unwrap_or_default();
        let has_failed = |size| failing.is_some_and(|failing| size >= failing);
        let prediction =
            |size| predict(size).map(|it| Need::predicted(size, Usage { fits: it.fits && !has_failed(size), ..it }));
        let check = |it: &Comparison| Check {
            size: it.size,
            predicted_bytes: it.predicted,
            measured_bytes: it.measured,
            error: it.error(),
        };
        Some(Ok(Answer {
            device: usage.device(),
            rank: usage.track.and_then(|track| track.rank),
            limit_bytes: usage.limit,
            limit_kind: usage.kind,
            is_search,
            largest: Some(largest).filter(|&size| is_search && size > 0),
            verified: is_search && largest > 0 && largest == fitting,
            method: if self.lines_up() { Method::Replay } else { Method::RealRuns },
            runs: self.runs.iter().map(|run| self.need_of(run)).collect(),
            predictions: sizes.into_iter().filter_map(prediction).collect(),
            checks: self.comparisons.iter().map(check).collect(),
            peak_size,
            peak_by_role,
            peak_by_line,
            caveats: self.caveats(largest, is_search && usage.device() == Device::HOST),
        }))
    }

    /// Predictions at even steps across all the sizes that `answer` speaks of, and its own, by size.
    pub fn curve(&self, answer: &Answer) -> Vec<Need> {
        const POINTS: u64 = 40;
        let Some(model) = Model::fit(&self.runs) else { return Vec::new() };
        let (step, (fitting, failing)) = (self.question.step, self.known_range());
        let named = answer.runs.iter().chain(&answer.predictions).map(|need| need.size);
        let most = named.clone().max().unwrap_or(step);
        let even = (1..=POINTS).map(|point| (most * point / POINTS / step * step).max(step));
        let predict = |size: u64| {
            let usage = model.predict_with(if size <= fitting { Luck::Good } else { Luck::Bad }, size, self.bounds());
            Need::predicted(size, Usage { fits: usage.fits && failing.is_none_or(|failing| size < failing), ..usage })
        };
        named.chain(even).collect::<BTreeSet<u64>>().into_iter().map(predict).collect()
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

    fn caveats(&self, largest: u64, is_on_host: bool) -> Vec<String> {
        let mut caveats = Vec::new();
        let last_whole = self.runs.iter().filter(|run| run.is_whole()).max_by_key(|run| run.size);
        match last_whole.map(|run| (run.ending, run.steps())) {
            Some((Ending::Settled, steps)) => caveats.push(format!(
                "The program was stopped after {steps} steps, so what comes later was not seen: evaluation, saving, longer inputs, a leak."
            )),
            Some((Ending::TimeLimit, _)) => caveats.push(
                "The program was stopped at the time limit, before its steps were seen to repeat, so its peak may come later. Raise --time-limit."
                    .to_owned(),
            ),
            _ => {}
        }
        if is_on_host && last_whole.is_some_and(|run| run.on_host().next().is_some()) {
            caveats.push(
                "In RAM the peak differs from run to run with malloc's freed heap. Stay a tenth below this size."
                    .to_owned(),
            );
        }
        if last_whole.is_some_and(|run| run.tracks.values().any(|track| track.sequence.has_uneven_steps())) {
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
        if largest + self.question.step > self.question.most && self.question.at.is_empty() {
            caveats.push(format!("No size above {} was considered (--max).", self.question.most));
        }
        caveats
    }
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
