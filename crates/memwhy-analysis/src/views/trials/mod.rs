//! The settings that a run's findings suggest, and what each did when it was tried.

mod settings;

use memwhy_record::{Device, Recording};
use memwhy_report::units::MIB;
use memwhy_report::{Finding, Moment, ProcessReport, Report, Severity, as_text};
use serde::Serialize;

use crate::Thresholds;
use crate::evidence::Run;
use crate::views::pace;

pub use self::settings::{Setting, Surroundings, for_freed_heap, suggest};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    Finished,
    TimeLimit,
    OutOfMemory,
    Failed,
}

/// All of a job's processes on one device.
#[derive(Debug, Serialize)]
pub struct Usage {
    #[serde(serialize_with = "as_text")]
    pub device: Device,
    pub peak_bytes: u64,
    pub last_bytes: u64,
    pub bytes_per_second: f64,
}

/// One run.
#[derive(Debug, Serialize)]
pub struct Trial {
    /// `None` for the command as it is.
    pub setting: Option<Setting>,
    pub ending: Ending,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub seconds: f64,
    pub usage: Vec<Usage>,
    pub problems: Vec<Finding>,
}

/// The most that a trial saved: on which device, and whether at the peak or at the end.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Saving {
    #[serde(serialize_with = "as_text")]
    pub device: Device,
    pub moment: Moment,
    pub before_bytes: u64,
    pub after_bytes: u64,
}

/// Serialized, this is the public JSON.
#[derive(Debug, Serialize)]
pub struct Comparison {
    /// The command as it is comes first.
    pub trials: Vec<Trial>,
    /// The place in `trials` of the one to adopt. `None` if nothing helped.
    pub best: Option<usize>,
    pub saving: Option<Saving>,
    /// The settings that were suggested and not run, after an interruption.
    pub untried: Vec<Setting>,
}

impl Trial {
    pub fn new(setting: Option<Setting>, recording: &Recording, report: &Report, was_stopped: bool) -> Self {
        let outcome = &report.outcome;
        let ending = match () {
            () if outcome.out_of_memory.is_some() => Ending::OutOfMemory,
            () if was_stopped => Ending::TimeLimit,
            () if outcome.succeeded() => Ending::Finished,
            () => Ending::Failed,
        };
        let mut devices: Vec<Device> =
            report.processes.iter().flat_map(|process| &process.ledgers).map(|ledger| ledger.device).collect();
        devices.sort();
        devices.dedup();
        Self {
            setting,
            ending,
            exit_code: outcome.exit_code,
            signal: outcome.signal,
            seconds: outcome.seconds,
            usage: devices.into_iter().map(|device| usage(recording, report, device)).collect(),
            problems: report.findings.iter().filter(|it| it.severity == Severity::Problem).cloned().collect(),
        }
    }

    fn is_sound(&self) -> bool {
        matches!(self.ending, Ending::Finished | Ending::TimeLimit)
    }

    /// `None` if it saved no more than two runs differ by, or took as much more elsewhere.
    fn saving(&self, baseline: &Self) -> Option<Saving> {
        let mut figures = Vec::new();
        for old in &baseline.usage {
            let new = self.usage.iter().find(|new| new.device == old.device)?;
            let figure =
                |moment, before_bytes, after_bytes| Saving { device: old.device, moment, before_bytes, after_bytes };
            figures.push(figure(Moment::Last, old.last_bytes, new.last_bytes));
            figures.push(figure(Moment::Peak, old.peak_bytes, new.peak_bytes));
        }
        let cost = figures.iter().map(|figure| figure.after_bytes.saturating_sub(figure.before_bytes)).max()?;
        let is_real = |figure: &Saving| figure.bytes() >= (16 * MIB).max(figure.before_bytes / 20).max(2 * cost);
        figures.into_iter().filter(is_real).max_by_key(Saving::bytes)
    }

    /// Bytes saved at the peak and at the end, on all devices. `None` if it did not help.
    fn merit(&self, baseline: &Self) -> Option<u64> {
        let sum = |trial: &Self| trial.usage.iter().map(|usage| usage.peak_bytes + usage.last_bytes).sum::<u64>();
        match (baseline.ending, self.ending) {
            _ if !self.is_sound() => None,
            // A run that was cut short may only have got less far.
            (Ending::Finished, Ending::TimeLimit) => None,
            (Ending::OutOfMemory, Ending::TimeLimit) if self.seconds < 1.5 * baseline.seconds => None,
            (Ending::OutOfMemory, _) => Some((2 * sum(baseline)).saturating_sub(sum(self))),
            _ => self.saving(baseline).map(|_| sum(baseline).saturating_sub(sum(self))),
        }
    }
}

impl Saving {
    pub fn bytes(&self) -> u64 {
        self.before_bytes.saturating_sub(self.after_bytes)
    }
}

fn usage(recording: &Recording, report: &Report, device: Device) -> Usage {
    let total = |process: &ProcessReport, moment| {
        let ledgers = process.ledgers.iter().filter(|ledger| ledger.device == device);
        let ledgers = ledgers.filter(|ledger| moment == Moment::Peak || ledger.moment == moment);
        ledgers.map(|ledger| ledger.total_bytes).max().unwrap_or(0)
    };
    let sizes = |moment| report.processes.iter().map(move |process| total(process, moment));
    let [mut peak_bytes, mut last_bytes] = [Moment::Peak, Moment::Last].map(|moment| sizes(moment).sum::<u64>());
    let largest = sizes(Moment::Peak).max().unwrap_or(0);
    // Resident sizes of several large processes count their shared pages many times.
    if device == Device::HOST && largest < peak_bytes / 10 * 9 {
        let tree = report.trees.first();
        let at_work =
            recording.sweeps.iter().rev().filter(|sweep| Some(sweep.processes.len()) >= tree.map(|it| it.processes));
        let mut totals =
            at_work.filter_map(|sweep| sweep.processes.iter().map(|it| it.proportional).sum::<Option<u64>>());
        let last_together = totals.next().filter(|_| tree.is_some());
        peak_bytes = largest.max(tree.map_or(0, |tree| tree.proportional_bytes));
        last_bytes = last_together.or(sizes(Moment::Last).max()).unwrap_or(0);
    }
    let run = Run::new(recording, Thresholds::default());
    let bytes_per_second = run.processes().fold(0.0, |sum, observed| sum + pace::of(&observed, report, device));
    Usage { device, peak_bytes, last_bytes, bytes_per_second }
}

/// Of those that save about the most, the quickest. Times within a tenth are a tie, which the earlier trial wins.
fn best_of<'a>(baseline: &Trial, trials: impl Iterator<Item = (usize, &'a Trial)>) -> Option<usize> {
    let mut helpful: Vec<_> =
        trials.filter_map(|(at, trial)| Some((at, trial.seconds, trial.merit(baseline)?))).collect();
    let most = helpful.iter().map(|&(.., merit)| merit).max()?;
    helpful.retain(|&(.., merit)| merit >= most / 10 * 9);
    let quickest = helpful.iter().map(|&(_, seconds, _)| seconds).fold(f64::INFINITY, f64::min);
    helpful.into_iter().find(|&(_, seconds, _)| seconds <= 1.1 * quickest + 0.2).map(|(at, ..)| at)
}

/// The best setting for each part of the memory, together, if more than one part was helped.
pub fn combination(trials: &[Trial]) -> Option<Setting> {
    let baseline = trials.first()?;
    let winners = settings::Target::ALL.into_iter().filter_map(|target| {
        let aimed = |(_, trial): &(usize, &Trial)| trial.setting.as_ref().is_some_and(|it| it.target == Some(target));
        trials[best_of(baseline, trials.iter().enumerate().filter(aimed))?].setting.as_ref()
    });
    Some(winners.collect::<Vec<_>>()).filter(|winners| winners.len() > 1).map(|winners| Setting::together(&winners))
}

impl Comparison {
    /// The command runs out of memory, and no setting kept it from that.
    pub fn is_still_failing(&self) -> bool {
        self.best.is_none() && self.trials.first().is_some_and(|baseline| baseline.ending == Ending::OutOfMemory)
    }
}

pub fn compare(trials: Vec<Trial>, untried: Vec<Setting>) -> Comparison {
    let best = trials.first().and_then(|baseline| best_of(baseline, trials.iter().enumerate().skip(1)));
    let saving = best.and_then(|best| trials[best].saving(&trials[0]));
    Comparison { trials, best, saving, untried }
}

#[cfg(test)]
mod tests {
    use super::settings::Target;
    use super::*;

    fn trial(target: Option<Target>, ending: Ending, seconds: f64, [peak, last]: [u64; 2]) -> Trial {
        let variables = [(format!("{target:?}"), "1".to_owned())].into();
        Trial {
            setting: target.map(|_| Setting { name: format!("{target:?}"), variables, settings: Vec::new(), target }),
            ending,
            exit_code: None,
            signal: None,
            seconds,
            usage: vec![Usage {
                device: Device::HOST,
                peak_bytes: peak * MIB,
                last_bytes: last * MIB,
                bytes_per_second: 0.0,
            }],
            problems: Vec::new(),
        }
    }

    fn best(baseline: Ending, others: &[(Ending, f64, [u64; 2])]) -> Option<usize> {
        let others = others.iter().map(|&(ending, seconds, sizes)| trial(Some(Target::Malloc), ending, seconds, sizes));
        compare([trial(None, baseline, 10.0, [1000, 1000])].into_iter().chain(others).collect(), Vec::new()).best
    }

    #[test]
    fn of_equal_savings_the_quicker_wins() {
        let finished = Ending::Finished;
        let others = [(finished, 9.0, [1000, 800]), (finished, 30.0, [1000, 200]), (finished, 11.0, [1000, 220])];
        assert_eq!(best(finished, &others), Some(3));
    }

    #[test]
    fn noise_a_higher_peak_and_an_early_end_are_no_help() {
        let (finished, small) = (Ending::Finished, [100, 100]);
        let others = [
            (finished, 10.0, [980, 980]),
            (finished, 10.0, [1400, 700]),
            (Ending::Failed, 1.0, small),
            (Ending::TimeLimit, 20.0, small),
            (Ending::OutOfMemory, 1.0, small),
        ];
        assert_eq!(best(finished, &others), None);
    }

    #[test]
    fn finishing_where_the_command_ran_out_of_memory_is_help_enough() {
        let others = [(Ending::OutOfMemory, 10.0, [900, 900]), (Ending::Finished, 50.0, [1010, 1000])];
        assert_eq!(best(Ending::OutOfMemory, &others), Some(2));
    }

    #[test]
    fn winners_for_different_parts_are_combined() {
        let run = |target, last| trial(target, Ending::Finished, 10.0, [1000, last]);
        let mut trials = vec![run(None, 1000), run(Some(Target::Malloc), 800), run(Some(Target::Segments), 999)];
        assert!(combination(&trials).is_none());
        trials.push(run(Some(Target::Kernels), 500));
        assert_eq!(combination(&trials).map(|setting| setting.variables.len()), Some(2));
    }
}
