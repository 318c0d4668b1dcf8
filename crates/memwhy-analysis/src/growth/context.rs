//! Reconsiders a trend by what the program was doing meanwhile. The same curve is a dataset being loaded if the model
//! runs only afterwards, and a leak if it rose for as long as the model was being trained.

use memwhy_record::Phase;
use memwhy_report::Settling;

use super::{Rise, Trend};
use crate::evidence::Observed;

/// A run that ended well has finished any growth that took up less of it than this.
const LEAST_SHARE_OF_RUN: f64 = 0.15;

/// The share of the ticks between two running times in which one of `phases` allocated. `None` without a tick.
fn activity(observed: &Observed, phases: u32, from: f64, until: f64) -> Option<f64> {
    let ticks = observed.process.ticks.iter().filter(|tick| (from..until).contains(&observed.running_time(tick.time)));
    let (active, all) =
        ticks.fold((0, 0), |(active, all), tick| (active + u32::from(tick.phases & phases != 0), all + 1));
    (all > 0).then(|| f64::from(active) / f64::from(all))
}

pub fn model_ran_lately(observed: &Observed) -> bool {
    let end = observed.running_time(observed.end());
    activity(observed, Phase::MODEL_WORK, end - 2.0f64.max(0.2 * end), f64::INFINITY) > Some(0.0)
}

fn activity_during(observed: &Observed, rise: Rise, phases: u32) -> Option<f64> {
    activity(observed, phases, rise.from + 0.1 * (rise.until - rise.from), rise.until)
}

/// Whether the model ran only after the rise, if only for as long as it took to run out of memory.
pub fn is_loading(observed: &Observed, rise: Rise) -> bool {
    let end = observed.running_time(observed.end());
    let later = observed.process.failures.iter().filter(|failure| observed.running_time(failure.time) >= rise.until);
    let ran_out_in_model = later
        .filter_map(|failure| observed.site(failure.site))
        .any(|site| Phase::MODEL_WORK & 1 << site.phase() as u32 != 0);
    activity_during(observed, rise, Phase::MODEL_WORK) == Some(0.0)
        && (ran_out_in_model || activity(observed, Phase::MODEL_WORK, rise.until + 0.1, end - 0.02) > Some(0.5))
}

pub fn reconsider(observed: &Observed, trend: Trend, replacing: impl Fn(f64) -> bool) -> Trend {
    let (outcome, end) = (&observed.run.outcome, observed.running_time(observed.end()));
    let work = end - observed.running_time(observed.work_began());
    let span = |rise: Rise| rise.until - rise.from;
    match trend {
        Trend::Growing(rise) => {
            let is_loading = is_loading(observed, rise);
            let worker_left_early = observed.is_forked() && observed.end() < 0.75 * outcome.seconds - 1.0;
            match () {
                () if outcome.out_of_memory.is_some() && !is_loading => trend,
                () if worker_left_early => Trend::Settled(rise, Settling::Released),
                () if is_loading => Trend::Settled(rise, Settling::LevelledOff),
                () if outcome.succeeded() && span(rise) < LEAST_SHARE_OF_RUN * work => Trend::None,
                () => trend,
            }
        }
        Trend::Settled(rise, Settling::LevelledOff | Settling::Released) => {
            let trained_after =
                activity(observed, Phase::TRAINING, rise.until + 0.15 + 0.1 * span(rise), f64::INFINITY);
            let ended_with_training =
                activity_during(observed, rise, Phase::TRAINING) > Some(0.3) && trained_after == Some(0.0);
            if ended_with_training && span(rise) >= 0.4 * work && !replacing(rise.until) {
                Trend::Growing(rise)
            } else {
                trend
            }
        }
        _ => trend,
    }
}
