//! The last questions: what is the memory kept for, and how large will it get?

use memwhy_record::{Holder, HolderKind, LoopKind, StepKind, Usage};
use memwhy_report::Keeping;

use super::Reason;
use super::bound::{self, Bound};
use super::case::Case;
use super::feeder::Feeder;
use super::pace;
use super::tuning::*;
use crate::evidence::{Line, Mentioned};

impl Case<'_> {
    pub fn purpose(&self, is_wasteful: bool) -> (Keeping, Option<Bound>, Reason) {
        let bound = self.subject.held.and_then(|held| bound::of(self.observed, held, self.feeder));
        let used_at =
            self.uses().map(|uses| uses.as_a_whole()).collect::<Option<Vec<_>>>().and_then(|all| all.first().copied());
        match bound {
            _ if is_wasteful => (Keeping::Unexplained, bound, Reason::Wasteful),
            Some(Bound { capacity, .. }) => (Keeping::Bounded, bound, Reason::Bounded(capacity)),
            None if used_at.is_some() && self.uses().all(|uses| uses.is_only_assigned()) => {
                (Keeping::Collected, None, Reason::Unread)
            }
            None if used_at.is_some() => (Keeping::Collected, None, Reason::Used(used_at.map(|line| line.short()))),
            None if let Some(line) = self
                .use_without_feeder()
                .or_else(|| self.call_that_returns_it())
                .or_else(|| self.use_of_threads_result()) =>
            {
                (Keeping::Collected, None, Reason::Used(Some(line.short())))
            }
            None if self.is_value_being_built() => (Keeping::Collected, None, Reason::Used(None)),
            None if self.subject.held.is_none() => (Keeping::Unexplained, None, Reason::Unheld),
            None if self.feeder.is_some_and(Feeder::has_source) => (Keeping::Unexplained, None, Reason::NeverUsed),
            None => (Keeping::Unexplained, None, Reason::NoSource),
        }
    }

    /// Memory from a library's own allocator has no call path to tell what comes after its loop, but the source does.
    fn use_without_feeder(&self) -> Option<Line<'_>> {
        let named = self.subject.held.filter(|_| self.feeder.is_none())?.ancestry().find(|it| it.has_name())?;
        let mentions = named.mentions(self.observed.run.recording);
        let filling = mentions.iter().filter(|it| it.stores()).filter_map(|it| it.line.loops().next());
        let end = filling.map(|each| each.lines.last).max().unwrap_or(0);
        let uses = |it: &&Mentioned| matches!(it.usage(), Usage::Whole | Usage::Lookup | Usage::Sample);
        mentions.iter().filter(uses).find(|it| it.line.number > end).map(|it| it.line)
    }

    /// The list that a comprehension, `list()` or `Pool.map` is making, or has made and passed on.
    fn is_value_being_built(&self) -> bool {
        let Some(held) = self.subject.held else { return false };
        let is_for_comprehension =
            self.feeder.and_then(|it| it.loops.first()).is_some_and(|it| it.code.kind() == LoopKind::Comprehension);
        // By a later walk it has its name. Without the source, an earlier walk may still show where it came from.
        let main_site =
            |holder: &Holder| Some(holder.holdings.iter().find_map(|it| it.origins.as_ref())?.sites.first()?.site);
        let is_unfinished = |it: &Holder| {
            it.kind() == HolderKind::Container
                && it.steps.iter().any(|step| step.kind() == StepKind::Temporary)
                && main_site(it) == main_site(held.holder)
        };
        let mut before_it_had_a_name =
            self.observed.walks().zip(&self.subject.sightings).take_while(|(_, seen)| seen.1 == 0);
        held.container().via() == StepKind::Temporary
            || held.is_in_map_result()
            || held.is_comprehensions_input()
            || is_for_comprehension && !held.root().is_namespace() && held.derives_from("list")
            || before_it_had_a_name.any(|(look, _)| look.holders.iter().any(is_unfinished))
    }

    pub fn final_bytes(&self, keeping: Keeping, bound: Option<&Bound>, is_over: bool) -> Option<u64> {
        let largest = self.trend.series.largest;
        if let Some(Bound { capacity: Some(capacity), length, .. }) = bound {
            let past = self.subject.past.bytes;
            return Some(
                share(*capacity as f64 / *length as f64, self.subject.bytes + past).saturating_sub(past).max(largest),
            );
        }
        let projected =
            self.feeder.and_then(|feeder| pace::at_end_of_loops(self.observed, self.subject, feeder, self.rise));
        let has_ended = is_over || self.observed.run.outcome.succeeded();
        match (keeping, projected) {
            (Keeping::Bounded, _) => None,
            (Keeping::Collected, _) if has_ended => Some(largest),
            // The collector may run at any moment.
            _ if self.subject.garbage_cycles().is_some() => None,
            (_, Some(bytes)) if has_ended && bytes < share(CUT_SHORT_RATIO, largest) => Some(largest),
            _ => projected.map(|bytes| bytes.max(largest)),
        }
    }
}
