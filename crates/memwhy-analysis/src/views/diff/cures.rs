//! Whether a problem that the later run does not have was cured. A shorter run of the same leak has no problem either.

use memwhy_record::Device;
use memwhy_report::{Finding, Iteration, Judgement, Keeping, Report};

use super::Analysed;
use super::libraries::lasting_name;
use crate::evidence::{ANY_WORK, Counter};
use crate::rules::growing_holder;

/// Two runs of one program differ by less than this in their bytes per iteration.
const SAME_PACE_SHARE: f64 = 0.8;

pub(super) enum Cure {
    /// Nothing of it grows any more, or it has a bound now.
    Whole,
    /// With the pace that it has now, and had.
    SmallerLeak(String, String),
    Unchanged(String),
    /// It still grows, and the paces cannot be compared.
    Unknown,
}

pub(super) fn of(problem: &Finding, after: &Report) -> Cure {
    let still_grows = |it: &&Judgement| {
        matches!(it.keeping, Some(Keeping::Unexplained | Keeping::Collected)) && is_about_same(problem, it)
    };
    let Some(now) =
        after.judgements.iter().filter(still_grows).max_by_key(|it| it.bytes).filter(|_| problem.keeping.is_some())
    else {
        return Cure::Whole;
    };
    let then = problem.iteration.as_ref().zip(problem.bytes_per_iteration);
    let Some(((unit, each), (unit_then, each_then))) = now.pace.as_ref().zip(then) else { return Cure::Unknown };
    // An edit moves a loop's line, and a short run may count its items where a long one counted iterations.
    if (*unit == Iteration::Step) != (*unit_then == Iteration::Step) && ![unit, unit_then].contains(&&Iteration::Item) {
        Cure::Unknown
    } else if *each >= SAME_PACE_SHARE * each_then {
        Cure::Unchanged(unit.pace(*each))
    } else if now.keeping == Some(Keeping::Collected) && *problem.cause != growing_holder::CAUSE {
        // What its items dragged along is gone. A cache whose items are merely smaller still has no bound.
        Cure::Whole
    } else {
        Cure::SmallerLeak(unit.pace(*each), memwhy_report::units::bytes(each_then as u64))
    }
}

fn is_about_same(problem: &Finding, judgement: &Judgement) -> bool {
    let is_same_holder = match (&problem.holder, &judgement.holder) {
        (Some(then), Some(now)) => then.is_within(now) || now.is_within(then),
        (None, None) => problem
            .library
            .as_deref()
            .is_none_or(|it| judgement.library.as_deref().map(lasting_name) == Some(lasting_name(it))),
        _ => false,
    };
    is_same_holder && (problem.device == Device::HOST) == (judgement.device == Device::HOST)
}

/// How much work the later run did, as a fraction of the earlier one's: by steps if both trained, else by the bytes
/// that they allocated, else by the ticks in which they did.
pub(super) fn relative_work(before: &Analysed, after: &Analysed) -> f64 {
    let measures = |run: &Analysed| {
        let all = || run.members.iter().flat_map(|member| member.observed.work().values());
        let busy = run.members.iter().map(|member| member.observed.busy_ticks(ANY_WORK).total() as f64).sum();
        let sum = |counter: fn(&crate::evidence::PathWork) -> &Counter| {
            all().map(|work| counter(work).total() as f64).sum::<f64>()
        };
        [sum(|work| &work.steps), sum(|work| &work.allocated), busy]
    };
    let pairs = measures(before).into_iter().zip(measures(after));
    pairs.filter(|&(then, now)| then > 0.0 && now > 0.0).map(|(then, now)| now / then).next().unwrap_or(0.0)
}
