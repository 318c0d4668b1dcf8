//! Whether a rise took several runs of the same code.
//!
//! Building one model or starting one library takes many blocks, and on a slow machine many ticks. A leak takes many
//! runs of one statement, and on a quick machine a single tick. So the runs are what must be counted.

use std::ops::RangeInclusive;

use memwhy_record::Site;

use super::Subject;
use super::feeder::Feeder;
use super::passes::{self, Passes};
use super::readings::readings;
use super::rise::Rise;
use super::trend::Trend;
use super::tuning::*;
use crate::evidence::Observed;

pub fn is_shown(observed: &Observed, subject: &Subject, trend: &Trend, rise: &Rise) -> bool {
    // Garbage cannot grow, so each run leaves a cycle of its own.
    if subject.garbage_cycles().is_some_and(|cycles| cycles < FEWEST_REPEATS) {
        return false;
    }
    let is_stepwise = rise.height_count() >= FEWEST_REPEATS;
    let Some(feeder) = trend.feeders.first() else {
        return match observed.run.recording.is_snapshot {
            true => is_stepwise && subject.blocks() >= FEWEST_BLOCKS_IN_SNAPSHOT && !trend.series.is_fresh,
            false => {
                !is_gpu_runtime(observed, subject)
                    && (is_stepwise || passes::of(observed, subject) == Some(Passes::Many))
            }
        };
    };
    // A rise shows in the tick after the one in which it began, at the latest.
    let ticks = rise.first().tick.saturating_sub(1)..=rise.last().tick + 1;
    let own_work = || trend.feeders.iter().filter_map(Feeder::own_work);
    let visits =
        |ticks: RangeInclusive<usize>| own_work().map(|work| work.visits.during(ticks.clone())).max().unwrap_or(0);
    // A slow first step ends in the same tick as many quick ones, so the last tick counts as one visit.
    if is_stepwise
        && visits(ticks.clone()).min(visits(*ticks.start()..=rise.last().tick - 1).saturating_add(1)) >= FEWEST_REPEATS
    {
        return true;
    }
    let work = &trend.clock.work;
    let fills_its_loop = is_most(work.during(ticks.clone()), work.after(*ticks.end()));
    let has_many_parts = is_stepwise || subject.blocks() >= FEWEST_REPEATS;
    if !fills_its_loop
        || !has_many_parts
        || is_gpu_runtime(observed, subject)
        || came_in_first_runs(observed, subject, feeder, rise)
    {
        return false;
    }
    if !is_stepwise && visits(ticks.clone()) >= FEWEST_REPEATS {
        return true;
    }
    // Where one line does all of a loop's allocating, nothing comes between its runs to tell them apart.
    let allocated = own_work().fold(0u64, |sum, work| sum.saturating_add(work.allocated.total()));
    let steps = trend.clock.steps(observed).map(|(_, steps)| steps.during(ticks));
    is_most(allocated, work.total())
        && visits(rise.last().tick + 1..=usize::MAX) < FEWEST_REPEATS
        && steps.is_none_or(|steps| steps >= FEWEST_REPEATS)
        && may_run_again(subject, trend, feeder)
}

/// These load kernels and make their buffers as they are first used, for as long as that takes.
fn is_gpu_runtime(observed: &Observed, subject: &Subject) -> bool {
    subject.held.is_none() && subject.sites().filter_map(|site| observed.site(site.site)).any(Site::is_gpu_runtimes)
}

/// Whether a walk found most of it there already when its loops had only just begun.
fn came_in_first_runs(observed: &Observed, subject: &Subject, feeder: &Feeder, rise: &Rise) -> bool {
    readings(observed, subject, feeder, rise).iter().any(|reading| {
        let is_early = |(count, outer): (u64, Vec<Option<u64>>)| {
            count < FEWEST_REPEATS && outer.iter().all(|&taken| taken == Some(1))
        };
        reading.iterations(0).is_some_and(is_early) && reading.bytes >= share(OWNING_SHARE, rise.last().bytes)
    })
}

/// Whether the statement is in a loop: the user's, on this stack or on the one that starts its task or thread, or a
/// library's that calls back or runs a model.
fn may_run_again(subject: &Subject, trend: &Trend, feeder: &Feeder) -> bool {
    let has_loop = feeder.loops.iter().any(|each| feeder.bound_at.is_none_or(|depth| each.depth <= depth));
    let is_called_back = feeder.callbacks().next().is_some() && (subject.held.is_none() || !feeder.stores.is_empty());
    let is_in_models_loop =
        subject.held.is_some() && feeder.bound_at.is_none() && feeder.runs_model(&trend.clock.scope);
    let is_started_in_loop =
        !feeder.stores.is_empty() && feeder.starters().iter().any(|starter| starter.line.loops().next().is_some());
    !feeder.has_source() || has_loop || is_started_in_loop || is_called_back || is_in_models_loop
}
