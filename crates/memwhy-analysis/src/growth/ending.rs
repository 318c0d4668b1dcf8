//! The second question: did a rise end in a way that makes it normal?

use memwhy_record::{SiteKind, StepKind};
use memwhy_report::Settling;

use super::Reason;
use super::case::Case;
use super::feeder::allocated_on;
use super::pace::serves_requests;
use super::tuning::*;
use crate::evidence::{ANY_WORK, Observed};

impl Case<'_> {
    /// Why a rise that lasted as long as its loop is over, and was normal.
    pub fn came_to_a_proper_end(&self, is_wasteful: bool) -> Option<(Settling, Reason)> {
        let (with_model, model_later) = self.trend.model_work(self.observed, self.rise);
        let is_needed = match self.feeder.filter(|feeder| feeder.has_source()) {
            Some(_) => {
                // Tensors that the user's code never names are a library's weights, such as the shards that FSDP makes.
                let is_tensors = self.main_site().is_some_and(|site| site.kind() == SiteKind::Tensor);
                let is_weights = is_tensors && self.uses().all(|uses| uses.is_never_named());
                model_later
                    && (is_weights || self.uses().any(|uses| uses.is_read_later() || uses.as_a_whole().is_some()))
            }
            None => {
                let busy = self.observed.busy_ticks(ANY_WORK);
                model_later
                    || self.subject.held.is_some() && busy.since(self.rise.last().tick) > busy.during(self.rise.ticks())
            }
        };
        if !with_model && is_needed && !is_wasteful {
            Some((Settling::LevelledOff, Reason::Loaded))
        } else if self.subject.may_have_exhausted(self.observed) {
            None
        } else if self.was_released(is_wasteful) {
            Some((Settling::Released, Reason::Released))
        } else {
            self.is_in_replaced_worker().then_some((Settling::Released, Reason::WorkerIsReplaced))
        }
    }

    /// A function's locals go when it returns, whatever was meant. Only the program's own act counts.
    fn was_released(&self, is_wasteful: bool) -> bool {
        let Some(fall) = self.trend.series.fall_after(self.rise.last().tick) else { return false };
        let Some(held) = self.subject.held else {
            return !is_wasteful && self.observed.busy_ticks(ANY_WORK).since(fall + 1) > 0;
        };
        if is_wasteful {
            let freed = self.trend.freed_in_backward(self.observed, self.rise.last().tick..=fall + 1);
            return is_most(held.holding.through_graph, held.bytes()) && is_most(freed, self.trend.series.largest);
        }
        let root = held.root();
        let function_went_on = self.feeder.is_some_and(|feeder| {
            let depth = feeder.frames.iter().rposition(|frame| frame.own && frame.function == root.name());
            let paths = depth.map(|depth| feeder.paths_where(depth, |frame| frame.function == root.name()));
            paths.is_some_and(|paths| allocated_on(self.observed, &paths).since(fall + 1) > 0)
        });
        let is_before_exit = self.observed.walks().any(|look| self.observed.moment(look.time) >= fall)
            || !self.observed.run.outcome.finished;
        let is_global = root.via() == StepKind::Module
            && !self.subject.is_in_library_call(self.observed)
            && !held.is_in_map_result();
        is_global && is_before_exit || function_went_on || self.uses().any(|uses| uses.is_let_go_later())
    }

    /// A DataLoader makes its workers anew for each epoch. A server that does so only hides a leak.
    fn is_in_replaced_worker(&self) -> bool {
        let (this, place) =
            (self.observed, self.subject.sites().next().and_then(|site| self.observed.place_of(site.site)));
        let is_successor = |other: &Observed| {
            let is_apart = other.process.began > this.end() || other.end() < this.process.began;
            other.is_forked()
                && other.process.parent_pid == this.process.parent_pid
                && is_apart
                && other.process.sites.keys().any(|&site| other.place_of(site) == place)
        };
        !self.feeder.is_some_and(serves_requests)
            && this.is_forked()
            && this.run.processes().any(|other| is_successor(&other))
    }
}
