//! Takes a heap walk or a census of models, and records what came of it.

use memwhy_record::{
    BlindSpot, Body, Device, HolderKind, Look, LookReason, ModelCensus, Trace, VariableWalk, WalkEvent, WalkStage,
};
use memwhy_system::process;
use pyo3::Python;

use super::Observer;
use crate::devices::cuda;
use crate::hooks;
use crate::layout::cpython::returns;
use crate::look::model::{self, Models};
use crate::look::{self, Detail, Failure, Outcome, Progress, Request};
use crate::observer::post_mortems::PostMortems;
use crate::observer::{MIB, faults, thread};
use crate::platform::descriptors::{has_own_table, with_programs_table};
use crate::tracking::TRACKER;

/// A function's return is watched if its variables hold this much, and brings a walk if this much has come since the last.
const LEAST_AT_RETURN: u64 = 8 * MIB;
/// A copy of the process is walked if that costs less than a pause, which is about half of a walk. For a server only the copying
/// counts, in seconds for each GiB. Any other program also pays for the pages that it then writes to, which may be half of them.
const COPYING: f64 = 0.015;
const WRITING_TO_COPIED: f64 = 0.3;
/// In seconds: a walk with PyTorch imported, and a pause that is not worth avoiding.
const USUAL_WALK: f64 = 0.6;
const SHORT_PAUSE: f64 = 0.01;

impl Observer {
    /// For `memwhy.why`. Says whether the heap was walked.
    pub fn look_now(&mut self) -> bool {
        self.write_failure();
        self.measure_reads(true);
        self.tick();
        let walked = self.look(LookReason::Request);
        self.tick();
        walked
    }

    /// Runs in the thread whose allocation failed, with its frames still in place.
    pub fn post_mortem(&mut self) {
        self.write_failure();
        let operators = model::running_operators();
        let is_in_convolution = operators.iter().any(|name| name.contains("convolution"));
        let began = self.settings.clock.now();
        if self.post_mortems_for(is_in_convolution).is_due(began) {
            self.tick();
            self.write_models(self.last_refusing, operators);
            self.look(LookReason::FailedAllocation);
            let now = self.settings.clock.now();
            self.post_mortems_for(is_in_convolution).took(began, now);
        }
    }

    fn post_mortems_for(&mut self, is_in_convolution: bool) -> &mut PostMortems {
        if is_in_convolution { &mut self.in_convolutions } else { &mut self.post_mortems }
    }

    /// Runs in the returning thread, while the function's variables still hold what they have gathered.
    pub(in crate::observer) fn before_return(&mut self) {
        let gained =
            TRACKER.with(|tracker| tracker.devices.iter().map(|it| it.gauge.live.saturating_sub(it.walked)).max());
        if gained.flatten() >= Some(LEAST_AT_RETURN) {
            self.tick();
            self.look(LookReason::Return);
            self.measure_reads(true);
        }
    }

    /// Runs in the traced thread, between two of its lines.
    pub(in crate::observer) fn walk_variables(&mut self) {
        let state = TRACKER.with(|tracker| {
            let (trace, last_device) = (tracker.trace.as_ref()?, tracker.devices.len().saturating_sub(1));
            Some((trace.event_count, trace.has_tensors.then_some(Device(last_device as u32))))
        });
        let (after_events, of_tensors) = state.flatten().unwrap_or_default();
        of_tensors.into_iter().for_each(|device| _ = self.write_models(device, Vec::new()));
        let request = self.request(LookReason::Request, Some(Detail::FOR_TRACE));
        if let Ok(outcome) = with_programs_table(|| look::look(&request, |_| ())) {
            let walks = vec![VariableWalk { after_events, ..outcome.variables }];
            self.journal.write(Body::Trace(Trace { walks, ..Trace::default() }));
        }
    }

    /// A server's request must not wait for a walk, and `attach` must leave nothing behind.
    fn watch_returns(&self, walk: &Look) {
        let functions = walk.holders.iter().filter(|it| it.kind() == HolderKind::Locals && !it.within_forward);
        let owners = functions.filter(|it| it.holdings.iter().any(|holding| holding.bytes >= LEAST_AT_RETURN));
        let names: Vec<&str> = owners.filter_map(|it| Some(it.steps.first()?.name.as_str())).collect();
        if self.settings.landing().is_none() && !names.is_empty() && !self.settings.is_server() {
            Python::try_attach(|py| _ = returns::watch(py, &names, thread::on_return));
        }
    }

    pub fn request(&self, reason: LookReason, detail: Option<Detail>) -> Request {
        Request {
            reason,
            clock: self.settings.clock,
            inherited: self.copies.inherited,
            detail,
            gil: self.gil,
            turn_file: self.settings.folders.turn_file(),
            may_wait: self.may_wait,
            // In any other thread the program has asked, or is ending.
            max_pause: self.settings.max_pause.filter(|_| faults::is_own_thread()),
            prefers_copy: detail == Some(Detail::FOR_RECORDING) && self.prefers_copy(reason),
        }
    }

    fn prefers_copy(&self, reason: LookReason) -> bool {
        let is_short = matches!(reason, LookReason::LowHeadroom | LookReason::FailedAllocation);
        let (seconds_per_gib, unknown) =
            if self.settings.is_server() { (COPYING, USUAL_WALK) } else { (WRITING_TO_COPIED, 0.0) };
        let cost = seconds_per_gib * process::own_memory().anonymous as f64 / (1024 * MIB) as f64;
        faults::is_own_thread() && !is_short && self.last_walk_seconds.unwrap_or(unknown) / 2.0 > cost.max(SHORT_PAUSE)
    }

    /// `operators` are those that the failing thread is in. Of the census, the result keeps only the optimizers.
    pub(super) fn write_models(&mut self, device: Device, operators: Vec<String>) -> Option<Models> {
        let mut models = with_programs_table(|| model::take(device, self.settings.clock.now(), self.gil))?;
        if !models.census.modules.is_empty() || !models.census.cards.is_empty() {
            self.open_journal();
            if !hooks::sees_operands() || cuda::events::may_launch_unseen_kernels() {
                models.census.sites.iter_mut().for_each(|site| site.unread = 0);
            }
            let optimizers = models.census.optimizers.clone();
            let census = std::mem::replace(&mut models.census, ModelCensus { optimizers, ..ModelCensus::default() });
            self.journal.write(Body::ModelCensus(ModelCensus { operators, ..census }));
        }
        Some(models)
    }

    fn note_walk(&mut self, stage: WalkStage, headroom: u64) {
        self.journal.write(Body::WalkEvent(WalkEvent {
            time: self.settings.clock.now(),
            stage: stage as i32,
            headroom,
        }));
    }

    /// Says whether the heap was walked.
    pub(super) fn look(&mut self, reason: LookReason) -> bool {
        let is_traced = self.settings.is_traced;
        let walk = || {
            let began = process::thread_time();
            let walked = self.look_in_this_thread(reason);
            self.walking_time += process::thread_time() - began;
            walked
        };
        !is_traced && with_programs_table(walk)
    }

    fn look_in_this_thread(&mut self, reason: LookReason) -> bool {
        self.open_journal();
        let (began, request) = (self.settings.clock.now(), self.request(reason, Some(Detail::FOR_RECORDING)));
        self.room.looking();
        let result = look::look(&request, |progress| match progress {
            Progress::Began(headroom) => self.note_walk(WalkStage::Began, headroom),
            Progress::Waiting => self.tick_beside_walk(),
        });
        let walked = matches!(&result, Ok(outcome) if outcome.look.objects > 0);
        // The wait for the GIL, which one long native call can draw out, costs the program nothing.
        let began = result.as_ref().map_or(began, |outcome| outcome.look.time);
        let gave_up = if let Err(Failure::GaveUp(gave_up)) = result { Some(gave_up.why) } else { None };
        match result {
            Ok(outcome) => self.write_look(outcome),
            Err(Failure::GaveUp(gave_up)) => {
                self.note_walk(gave_up.why, gave_up.headroom);
                // A census takes little memory, but is of no use where an earlier look has the holders too.
                let is_wanted = !self.has_walked && gave_up.why != WalkStage::PausedTooLong;
                let census = is_wanted
                    .then(|| look::look(&Request { detail: None, prefers_copy: false, ..request }, |_| ()).ok());
                census.flatten().into_iter().for_each(|outcome| self.write_look(outcome));
            }
            Err(Failure::Unreadable(error)) => self.journal.blind_spot(BlindSpot {
                what: "holders".to_owned(),
                why: format!("/proc/self cannot be read ({error})"),
            }),
            Err(Failure::InterpreterIsGone) => {}
            Err(Failure::ProgramIsOver) => {
                self.schedule.gave_up(began, began);
                return false;
            }
        }
        let now = self.settings.clock.now();
        match gave_up {
            Some(WalkStage::PausedTooLong) => self.schedule.was_cut_short(now),
            Some(_) => self.schedule.gave_up(began, now),
            None => self.schedule.looked(began, now),
        }
        walked
    }

    fn write_look(&mut self, outcome: Outcome) {
        self.has_walked |= outcome.look.objects > 0;
        self.last_walk_seconds = (outcome.look.objects > 0).then_some(outcome.look.duration).or(self.last_walk_seconds);
        let misses_gpu = cuda::events::has_started() && has_own_table();
        // With no fingerprint, the walk at exit is taken even if nothing has changed.
        self.fingerprint = outcome.fingerprint.filter(|_| !misses_gpu);
        self.schedule.note_unfinished(outcome.unfinished, self.settings.clock.now());
        outcome.blind_spot.into_iter().for_each(|spot| self.journal.blind_spot(spot));
        let walk = Look { is_attached: self.settings.landing().is_some(), ..outcome.look };
        self.journal.write(Body::Look(walk.clone()));
        if self.schedule.has_passed_mark() && walk.reason() == LookReason::Growth {
            self.watch_returns(&walk);
        }
        self.write_software(outcome.imports, false);
        if let Some(setup) = outcome.cuda_setup {
            self.cuda_costs.at_look(setup, &mut self.journal);
        }
        self.peaks.learn_names(outcome.module_names);
        self.peaks.write(0.0, &mut self.journal);
    }
}
