//! What the probe's thread does each time that it wakes.

mod readings;
mod walks;

use std::mem::take;
use std::time::{Duration, SystemTime};

use memwhy_record::{Device, LookReason, Tick};
use memwhy_system::process;

use super::copies::Copies;
use super::cuda_costs::CudaCosts;
use super::idleness::Idleness;
use super::journal::Journal;
use super::lease::Lease;
use super::pace::Pace;
use super::peaks::Peaks;
use super::post_mortems::PostMortems;
use super::room::Room;
use super::schedule::Schedule;
use super::settings::Settings;
use super::tracing::Tracing;
use crate::devices::cuda::{allocator, events};
use crate::hooks::{self, CALLBACKS};
use crate::look::inventory::Imports;
use crate::look::{Fingerprint, Gil};
use crate::tracking::sampler::Tuner;
use crate::tracking::{TRACKER, trace};

/// A forked process that ends sooner than this, without having grown, leaves no trace.
const WORTH_RECORDING: f64 = 1.0;
const ERRAND_INTERVAL: f64 = 0.5;
/// Between looks, a peak is written when it is this many times the last.
const NOTABLE_PEAK: f64 = 1.1;

pub struct Observer {
    pub settings: Settings,
    pub journal: Journal,
    schedule: Schedule,
    tuner: Tuner,
    pace: Pace,
    idleness: Idleness,
    room: Room,
    copies: Copies,
    peaks: Peaks,
    post_mortems: PostMortems,
    /// For those within a convolution. cuDNN tries plans until one fits, which must not use up the others' turns.
    in_convolutions: PostMortems,
    cuda_costs: CudaCosts,
    /// Under `memwhy fit`, in a process that was not forked.
    tracing: Option<Tracing>,
    began: f64,
    polled: f64,
    /// The processor's seconds that walks have taken.
    walking_time: f64,
    next_errands: f64,
    last_tick: Tick,
    imported: u64,
    is_importing: bool,
    untracked_at_start: u64,
    has_walked: bool,
    last_walk_seconds: Option<f64>,
    /// Of the last walk, unless an allocation has failed since.
    fingerprint: Option<Fingerprint>,
    last_refusing: Device,
    last_request: Option<SystemTime>,
    gil: Gil,
    /// Whether the thread that has the observer has time to wait for other processes' walks.
    pub(super) may_wait: fn() -> bool,
}

impl Observer {
    pub fn new(settings: Settings, forked: bool) -> Self {
        let start = settings.describe_process(forked);
        let now = start.time;
        if forked {
            events::begin_child();
        }
        let inherited = if forked { TRACKER.with(|tracker| tracker.begin_child()).unwrap_or(0) } else { 0 };
        let mut observer = Self {
            journal: Journal::new(settings.folders.clone(), start, settings.started),
            schedule: Schedule::new(now, settings.look_interval),
            tuner: Tuner::default(),
            pace: Pace::new(now),
            idleness: Idleness::default(),
            room: Room::new(),
            copies: Copies::new(inherited, now),
            peaks: Peaks::default(),
            post_mortems: PostMortems::default(),
            in_convolutions: PostMortems::default(),
            cuda_costs: CudaCosts::default(),
            tracing: trace::is_on().then(Tracing::default),
            began: now,
            polled: now,
            walking_time: 0.0,
            next_errands: now,
            last_tick: Tick::default(),
            imported: 0,
            is_importing: false,
            untracked_at_start: 0,
            has_walked: false,
            last_walk_seconds: None,
            fingerprint: None,
            last_refusing: Device::HOST,
            last_request: request_time(&settings),
            gil: Gil::Free,
            may_wait: || true,
            settings,
        };
        // Reading the pages' bits holds up a free.
        let may_hold_up = observer.settings.max_pause.is_none() && !observer.settings.is_traced;
        TRACKER.with(|tracker| tracker.watches.is_on = may_hold_up);
        observer.tick();
        observer.schedule.settle();
        if observer.settings.landing().is_some() {
            observer.schedule.watch_closely(!forked);
        }
        if !forked {
            observer.journal.open();
        }
        observer
    }

    pub(super) fn time_to_rest(&self) -> Duration {
        let now = self.settings.clock.now();
        let interval =
            self.pace.interval().min(self.settings.look_interval.map_or(f64::INFINITY, |every| every.max(0.025)));
        // The thread starts afresh after each fork and each call of the program's, which may come faster than that.
        Duration::from_secs_f64((self.polled + interval - now).clamp(0.0, interval))
    }

    pub(super) fn poll(&mut self) {
        hooks::patch_new_libraries();
        let now = self.settings.clock.now();
        let age = now - self.began;
        if age >= WORTH_RECORDING {
            self.open_journal();
        }
        CALLBACKS.get().inspect(|callbacks| allocator::watch_for_out_of_memory(callbacks.on_out_of_memory));
        self.idleness.note(now, process::processor_time() - process::thread_time());
        let failed = self.write_failure() == Some(Device::HOST) && self.post_mortems.is_due(now);
        let marks = TRACKER.with(|tracker| (take(&mut tracker.mailbox.piled_up), take(&mut tracker.mailbox.peaked)));
        marks.inspect(|&(piled_up, peaked)| self.schedule.note_marks(piled_up, peaked));
        let has_risen = self.room.has_risen();
        if has_risen {
            self.pace.note_rise(now);
        }
        let short_of_room = has_risen && self.room.is_short();
        if short_of_room || self.is_tick_due(now) {
            let tracked = TRACKER.with(|tracker| tracker.heap_block_count()).unwrap_or(0);
            self.tuner.tune(now, process::processor_time(), tracked);
            self.tick();
            self.peaks.write(NOTABLE_PEAK, &mut self.journal);
        }
        if self.copies.is_due(now) {
            self.measure_copies();
        }
        let asked = now >= self.next_errands && self.run_errands(now);
        let urgent = [
            (short_of_room, LookReason::LowHeadroom),
            (failed, LookReason::FailedAllocation),
            (asked, LookReason::Request),
        ];
        let urgent = urgent.into_iter().find_map(|(applies, reason)| applies.then_some(reason));
        let in_import = self.is_importing && self.settings.look_interval.is_none() && !self.schedule.has_passed_mark();
        let is_server = || self.settings.is_server();
        let due = || {
            let due = self.schedule.due(now, process::processor_time).filter(|_| !in_import);
            due.filter(|_| self.settings.look_interval.is_some() || !self.idleness.must_wait(now, is_server))
        };
        let is_watching = !self.settings.is_alone() && !self.settings.is_traced;
        let reason = is_watching.then(|| urgent.or_else(due)).flatten();
        if let Some(reason) = reason {
            self.follow_operators(true);
            if matches!(reason, LookReason::LowHeadroom | LookReason::FailedAllocation) {
                self.write_models(Device::HOST, Vec::new());
            }
            self.look(reason);
            (reason == LookReason::FailedAllocation).then(|| self.post_mortems.took(now, self.settings.clock.now()));
        }
        self.measure_reads(reason.is_some());
        self.follow_operators(false);
        self.follow_trace();
        self.polled = self.settings.clock.now();
        self.pace.before_sleep(self.polled);
    }

    /// Whether `memwhy attach` is over. If it is waiting for a last look, that is taken first.
    pub(super) fn takes_leave(&mut self) -> bool {
        let Some(landing) = self.settings.landing() else { return false };
        match Lease::of(landing) {
            Lease::Held => return false,
            // If memwhy was killed, nobody else will.
            Lease::Gone => _ = std::fs::remove_dir_all(landing),
            Lease::Ending => {
                self.write_marks();
                self.measure_reads(true);
                self.tick();
                if self.copies.inherited == 0 || self.schedule.has_gained() {
                    self.look_now();
                }
            }
        }
        true
    }

    /// `attach` must leave nothing behind, and a trace has its own watch. The program goes on during much of a walk, when
    /// this thread could not answer a wish for the watch, so on a GPU it is begun beforehand.
    fn follow_operators(&mut self, before_walk: bool) {
        if self.settings.is_traced
            || self.settings.is_alone()
            || self.settings.landing().is_some()
            || self.copies.inherited > 0
        {
            return;
        }
        let is_wanted = TRACKER.with(|tracker| tracker.steps.wants_watch() || before_walk && tracker.devices.len() > 1);
        let is_on = is_wanted == Some(true) && hooks::watch_operators();
        TRACKER.with(|tracker| tracker.steps.note_watch(is_on));
        (!is_on).then(hooks::leave_operators);
    }

    fn follow_trace(&mut self) {
        let Some(mut tracing) = self.tracing.take() else { return };
        if tracing.wants_census() {
            self.write_models(Device::HOST, Vec::new()).inspect(|models| tracing.consider(models));
        }
        tracing.read_pages();
        if tracing.write(&mut self.journal) {
            let _ = std::fs::File::create(memwhy_record::stop_notice(&self.settings.parts_folder, std::process::id()));
        }
        self.tracing = Some(tracing);
    }

    /// What can wait for a moment. Says whether a look has been asked for from outside.
    fn run_errands(&mut self, now: f64) -> bool {
        self.next_errands = now + ERRAND_INTERVAL;
        self.write_marks();
        self.write_software(Imports::default(), false);
        self.cuda_costs.check(self.settings.clock, now - self.began, &mut self.journal);
        let request = request_time(&self.settings);
        std::mem::replace(&mut self.last_request, request) != request && request.is_some()
    }

    /// The last words. A process that has done little gets no look, nor one that is as the last found it.
    pub(super) fn finish(&mut self, gil: Gil) {
        self.gil = gil;
        if self.settings.is_alone() {
            return;
        }
        self.write_marks();
        self.write_failure();
        if self.tracing.is_some() {
            self.write_models(Device::HOST, Vec::new());
            self.follow_trace();
        }
        self.measure_reads(true);
        self.tick();
        // A second tick gives the levels as they are now, rather than their lowest since the last.
        self.tick();
        self.write_last_sample();
        self.measure_copies();
        let is_worker = self.copies.inherited > 0;
        let is_first_process = self.began < WORTH_RECORDING;
        let lasted = self.settings.clock.now() - self.began >= WORTH_RECORDING;
        let is_as_found = || self.fingerprint.as_ref().is_some_and(Fingerprint::still_matches);
        // A worker's copies of its parent's pages are a change that the fingerprint does not show.
        let has_changed = self.schedule.has_changed();
        let is_worth_a_look = if is_worker {
            // A recycled worker may end while its walk still waits for an idle moment.
            has_changed || self.schedule.has_gained() || self.schedule.has_crept_unseen()
        } else {
            (has_changed || lasted || is_first_process) && !is_as_found()
        };
        if is_worth_a_look {
            self.look(LookReason::Exit);
        } else if self.has_walked {
            self.peaks.write(0.0, &mut self.journal);
        }
        self.write_software(pyo3::Python::try_attach(Imports::copy).unwrap_or_default(), true);
    }
}

fn request_time(settings: &Settings) -> Option<SystemTime> {
    let folder = settings.landing().unwrap_or(&settings.parts_folder);
    std::fs::metadata(memwhy_record::walk_request(folder)).and_then(|about| about.modified()).ok()
}
