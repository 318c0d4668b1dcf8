//! From a trend to a decision: what the memory is for, how large it will get, and whether that is a problem.
//!
//! The questions are asked in order, and the first answer stands. None overrules another.

use memwhy_record::{Holder, HolderKind, LoopKind, Phase, Site, SiteKind, StepKind};
use memwhy_report::{Keeping, Settling};

use super::bound::{self, Bound};
use super::feeder::{Feeder, allocated_on};
use super::pace::{self, Pace};
use super::passes::{self, Passes};
use super::rise::Rise;
use super::trend::{Shape, Trend};
use super::tuning::*;
use super::uses::Uses;
use super::{Reason, Subject};
use crate::evidence::{ANY_WORK, Held, MODULE, Observed, PARAMETER};

#[derive(Clone)]
pub struct Decision {
    /// The most that it held.
    pub largest: u64,
    pub course: Course,
    pub reasons: Vec<Reason>,
}

#[derive(Clone)]
pub enum Course {
    /// It is no matter for a report.
    Still,
    /// It grew, and that was normal.
    Settled(Settling, u64),
    Growing(Growing),
}

#[derive(Clone)]
pub struct Growing {
    pub grown: u64,
    pub keeping: Keeping,
    pub bound: Option<Bound>,
    /// The place of the statement that uses it.
    pub used_at: Option<String>,
    pub pace: Option<Pace>,
    pub bytes_per_second: f64,
    /// At its bound, or at the end of its loop.
    pub final_bytes: Option<u64>,
    /// Its thread has left the loop.
    pub is_over: bool,
}

impl Decision {
    pub fn unjudged(bytes: u64) -> Self {
        Self { largest: bytes, course: Course::Still, reasons: Vec::new() }
    }

    fn still(largest: u64, reason: Reason) -> Self {
        Self { largest, course: Course::Still, reasons: vec![reason] }
    }

    pub fn growing(&self) -> Option<&Growing> {
        if let Course::Growing(growing) = &self.course { Some(growing) } else { None }
    }

    pub fn grown(&self) -> u64 {
        self.growing().map_or(0, |growing| growing.grown)
    }

    /// For a holder that is credited with more than the walk found in it.
    pub fn scale(&mut self, factor: f64) {
        self.largest = share(factor, self.largest);
        if let Course::Growing(growing) = &mut self.course {
            (growing.grown, growing.bytes_per_second) =
                (share(factor, growing.grown), factor * growing.bytes_per_second);
            growing.final_bytes = growing.final_bytes.map(|bytes| share(factor, bytes));
            growing.pace.iter_mut().for_each(|pace| pace.bytes_each *= factor);
            for reason in &mut self.reasons {
                if let Reason::RoseWithItsLoop(grown, _) = reason {
                    *grown = growing.grown;
                }
            }
        }
    }
}

/// `is_wasteful` says that the bytes are not the data itself but what it drags along, such as graphs or the storages
/// behind views. No use of the data excuses those.
pub fn decide(observed: &Observed, subject: &Subject, trend: &Trend, is_wasteful: bool) -> Decision {
    let largest = trend.series.largest;
    let settled = |settling, rise: &Rise, reason| Decision {
        largest,
        course: Course::Settled(settling, rise.bytes()),
        reasons: vec![reason],
    };
    let (rise, stopped_by) = match &trend.shape {
        Shape::Still(reason) => return Decision::still(largest, reason.clone()),
        Shape::Settled(rise, ..) | Shape::Rising(rise, _)
            if let Some(reason) = Case::new(observed, subject, trend, rise).is_no_accumulation() =>
        {
            return Decision::still(largest, reason);
        }
        Shape::Settled(rise, settling, reason) => return settled(*settling, rise, reason.clone()),
        Shape::Rising(rise, stopped_by) => (rise, stopped_by),
    };
    let case = Case::new(observed, subject, trend, rise);
    if let Some((settling, reason)) = case.came_to_a_proper_end(is_wasteful) {
        return settled(settling, rise, reason);
    }
    let place = case.feeder.and_then(|feeder| feeder.loops.first()).map(|each| each.place());
    let mut reasons = vec![Reason::RoseWithItsLoop(trend.grown(), place)];
    reasons.extend(stopped_by.clone());
    let (keeping, bound, reason) = case.purpose(is_wasteful);
    let used_at = if let Reason::Used(place) = &reason { place.clone() } else { None };
    reasons.push(reason);
    let is_over = case.feeder.is_some_and(Feeder::is_over);
    let growing = Growing {
        grown: trend.grown(),
        pace: pace::of(observed, subject, trend, rise),
        bytes_per_second: rise.bytes().min(largest) as f64 / observed.seconds_of(rise.ticks()).max(f64::EPSILON),
        final_bytes: case.final_bytes(keeping, bound.as_ref(), is_over),
        keeping,
        bound,
        used_at,
        is_over,
    };
    Decision { largest, course: Course::Growing(growing), reasons }
}

struct Case<'a> {
    observed: &'a Observed<'a>,
    subject: &'a Subject<'a>,
    trend: &'a Trend<'a>,
    rise: &'a Rise,
    feeder: Option<&'a Feeder<'a>>,
}

impl<'a> Case<'a> {
    fn new(observed: &'a Observed<'a>, subject: &'a Subject<'a>, trend: &'a Trend<'a>, rise: &'a Rise) -> Self {
        Self { observed, subject, trend, rise, feeder: trend.feeders.first() }
    }

    /// One for each of the lines that feed it.
    fn uses(&self) -> impl Iterator<Item = Uses<'a>> {
        let known = self.trend.feeders.iter().filter(|feeder| feeder.has_source());
        known.filter_map(|feeder| Some(Uses::new(self.observed, self.subject.held?, feeder, self.rise)))
    }

    fn main_site(&self) -> Option<&'a Site> {
        self.observed.site(self.subject.sites().next()?.site)
    }

    fn phase(&self) -> Option<Phase> {
        self.main_site().map(Site::phase)
    }

    /// Why a rise is one piece of work that gets larger, rather than many that pile up.
    fn is_no_accumulation(&self) -> Option<Reason> {
        if self.is_replaced() {
            Some(Reason::Replaced)
        } else if self.is_being_built() {
            Some(Reason::BeingBuilt)
        } else {
            // A loop over a model's layers outside any `forward()` holds more and more too.
            let is_graph = self.subject.held.is_some_and(|held| is_most(held.holding.through_graph, held.bytes()));
            (is_graph && passes::of(self.observed, self.subject) == Some(Passes::One)).then_some(Reason::OnePass)
        }
    }

    /// Batches sorted by length make each step's results larger than the last, yet nothing old is kept.
    fn is_replaced(&self) -> bool {
        let work = &self.trend.clock.work;
        let at_walk = self.observed.moment(self.subject.look.time);
        let keeps_old =
            is_most(work.during(self.trend.series.oldest..=at_walk), work.during(self.rise.first().tick..=at_walk));
        if keeps_old && self.subject.blocks() >= FEWEST_REPEATS {
            return false;
        }
        // A vector that is reallocated can leak. Ever larger tensors that an operation is working on do not.
        let Some(held) = self.subject.held else {
            return self.main_site().is_none_or(|site| site.kind() != SiteKind::Native || site.is_pytorchs());
        };
        let is_in_flight = held.root().kind() == HolderKind::NativeRoot || held.is_temporary();
        let from_forward = self.phase() == Some(Phase::Forward);
        let is_working_state =
            from_forward && self.subject.is_in_library_call(self.observed) && self.observed.run.outcome.succeeded();
        let is_assigned_anew = match self.feeder.filter(|feeder| feeder.has_source()) {
            Some(feeder) => feeder.bound_at.is_some() && feeder.stores.is_empty(),
            None => from_forward && held.parent().is_some_and(Held::is_namespace),
        };
        is_in_flight
            || is_working_state
            || is_assigned_anew
            || !keeps_old && is_most(held.holding.through_graph, held.bytes())
    }

    /// Building one model, or reading one file, takes more and more until it is done.
    fn is_being_built(&self) -> bool {
        let Some(held) = self.subject.held else { return false };
        let is_reading = self.phase() == Some(Phase::Deserialize) && self.subject.is_in_library_call(self.observed);
        let way: Vec<Held> = held.ancestry().chain(held.descent(0.0, Held::bytes)).collect();
        let is_one_model = way.iter().any(|it| it.derives_from(MODULE) && it.holder.members == 1)
            && way.iter().any(|it| it.derives_from(PARAMETER));
        let (with_model, _) = self.trend.model_work(self.observed, self.rise);
        let is_in_constructor = self
            .feeder
            .and_then(|feeder| feeder.loops.last())
            .is_some_and(|outermost| outermost.line.function().is_some_and(|function| function.is_constructor()));
        // A model that goes on gaining weights while it runs is a leak, but only call paths can show that. Its gradients
        // are no such gain.
        let phases = self.subject.sites().filter(|site| site.bytes >= share(LINKING_SHARE, self.subject.bytes));
        let has_gradients =
            phases.filter_map(|it| self.observed.site(it.site)).any(|site| site.phase() == Phase::Backward);
        let is_unproven = matches!(self.trend.shape, Shape::Settled(..)) || self.feeder.is_none() || has_gradients;
        let is_librarys_value = held.container().via() == StepKind::Temporary
            && self.subject.is_in_library_call(self.observed)
            && !self.subject.may_have_exhausted(self.observed);
        is_reading
            || is_librarys_value
            || is_one_model && is_unproven
            || !with_model && (is_one_model || is_in_constructor && !self.subject.may_have_exhausted(self.observed))
    }

    /// Why a rise that lasted as long as its loop is over, and was normal.
    fn came_to_a_proper_end(&self, is_wasteful: bool) -> Option<(Settling, Reason)> {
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
            return self.observed.busy_ticks(ANY_WORK).since(fall + 1) > 0;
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
        let is_global = root.via() == StepKind::Module && !self.subject.is_in_library_call(self.observed);
        is_global && is_before_exit || function_went_on || self.uses().any(|uses| uses.is_let_go_later())
    }

    /// A DataLoader makes its workers anew for each epoch.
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
        this.is_forked() && this.run.processes().any(|other| is_successor(&other))
    }

    fn purpose(&self, is_wasteful: bool) -> (Keeping, Option<Bound>, Reason) {
        let bound = self.subject.held.and_then(|held| bound::of(self.observed, held, self.feeder));
        let used_at =
            self.uses().map(|uses| uses.as_a_whole()).collect::<Option<Vec<_>>>().and_then(|all| all.first().copied());
        match bound {
            _ if is_wasteful => (Keeping::Unexplained, bound, Reason::Wasteful),
            Some(Bound { capacity, .. }) => (Keeping::Bounded, bound, Reason::Bounded(capacity)),
            None if used_at.is_some() => (Keeping::Collected, None, Reason::Used(used_at.map(|line| line.short()))),
            None if self.is_value_being_built() => (Keeping::Collected, None, Reason::Used(None)),
            None if self.subject.held.is_none() => (Keeping::Unexplained, None, Reason::Unheld),
            None if self.feeder.is_some_and(Feeder::has_source) => (Keeping::Unexplained, None, Reason::NeverUsed),
            None => (Keeping::Unexplained, None, Reason::NoSource),
        }
    }

    /// The list that a comprehension, or `list()`, is making.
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
            || is_for_comprehension && !held.root().is_namespace() && held.derives_from("list")
            || before_it_had_a_name.any(|(look, _)| look.holders.iter().any(is_unfinished))
    }

    fn final_bytes(&self, keeping: Keeping, bound: Option<&Bound>, is_over: bool) -> Option<u64> {
        let largest = self.trend.series.largest;
        if let Some(Bound { capacity: Some(capacity), length, .. }) = bound {
            return Some(share(*capacity as f64 / *length as f64, self.subject.bytes).max(largest));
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
