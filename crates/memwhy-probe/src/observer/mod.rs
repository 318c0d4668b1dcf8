//! What the probe's thread does each time that it wakes.

mod cuda_costs;
mod pace;
mod room;
mod settings;
mod start_up;

use std::time::{Duration, SystemTime};

use memwhy_record::{BlindSpot, Body, Device, LookReason, Peak, Tick};
use memwhy_system::pages::Pages;
use memwhy_system::process;
pub use settings::Settings;

use self::cuda_costs::CudaCosts;
use self::pace::Pace;
use self::room::Room;
use self::start_up::StartUp;
use crate::alloc::sampler::Tuner;
use crate::alloc::{self, TRACKER, Via};
use crate::holders::{Detail, ModuleNames};
use crate::inventory::Imports;
use crate::journal::Journal;
use crate::look::{self, Request};
use crate::schedule::{Measure, Schedule};
use crate::{cuda, lifecycle, peak};

const MIB: u64 = 1 << 20;
/// A forked process that ends sooner than this, without having grown, leaves no trace.
const WORTH_RECORDING: f64 = 1.0;

const ERRAND_INTERVAL: f64 = 0.5;

pub struct Observer {
    pub settings: Settings,
    pub journal: Journal,
    schedule: Schedule,
    tuner: Tuner,
    pace: Pace,
    pub room: Room,
    began: f64,
    /// The serial number of the last block that came through `fork`; zero if the process was not forked.
    inherited: u64,
    last_tick: Tick,
    importing: (u64, bool),
    next_copy_check: f64,

    module_names: ModuleNames,
    peaks: Vec<Peak>,
    failures_written: u32,
    has_walked: bool,
    watches_cuda: bool,
    cuda_costs: CudaCosts,
    post_mortems: u32,
    polled: f64,
    next_errands: f64,
    last_request: Option<SystemTime>,
}

impl Observer {
    pub fn new(settings: Settings, forked: bool) -> Self {
        let start = settings.describe_process(forked);
        let now = start.time;
        if forked {
            cuda::begin_child();
        }

        let mut observer = Self {
            journal: Journal::new(&settings.parts_folder, start, settings.started),
            schedule: Schedule::new(now, settings.look_interval),
            tuner: Tuner::default(),
            pace: Pace::new(now),
            room: Room::new(),
            began: now,
            inherited: if forked { TRACKER.with(|tracker| tracker.begin_child()).unwrap_or(0) } else { 0 },
            last_tick: Tick::default(),
            importing: (0, false),
            next_copy_check: now + 0.5,

            module_names: ModuleNames::default(),
            peaks: Vec::new(),
            failures_written: 0,
            has_walked: false,
            watches_cuda: false,
            cuda_costs: CudaCosts::default(),
            post_mortems: 0,
            polled: now,
            next_errands: now,
            last_request: request_time(&settings),
            settings,
        };
        observer.tick();
        observer.schedule.settle();
        if !forked {
            observer.journal.open();
        }
        observer
    }

    pub fn time_to_rest(&self) -> Duration {
        let now = self.settings.clock.now();
        let interval =
            self.pace.interval().min(self.settings.look_interval.map_or(f64::INFINITY, |every| every.max(0.025)));
        // The thread starts afresh after each fork and each call of the program's, which may come faster than that.
        Duration::from_secs_f64((self.polled + interval - now).clamp(0.0, interval))
    }

    pub fn poll(&mut self) {
        alloc::patch_new_libraries();
        let now = self.settings.clock.now();
        let age = now - self.began;
        if age >= WORTH_RECORDING {
            self.open_journal();
        }
        self.watches_cuda = self.watches_cuda || cuda::watch_for_out_of_memory(lifecycle::on_out_of_memory);
        let failed = self.write_failures();
        let has_risen = self.room.has_risen();
        if has_risen {
            self.pace.note_rise(now);
        }
        let short_of_room = has_risen && self.room.is_short();
        if now - self.last_tick.time >= (age / 200.0).clamp(0.09, 10.0) || short_of_room || self.has_jumped() {
            self.tuner.tune(
                now,
                process::processor_time(),
                TRACKER.with(|tracker| tracker.heap_block_count()).unwrap_or(0),
            );
            self.tick();
            self.write_peaks(1.1);
        }
        if now >= self.next_copy_check {
            self.measure_copies();
        }
        let asked = now >= self.next_errands && self.run_errands(now);
        let urgent = [
            (short_of_room, LookReason::LowHeadroom),
            (failed, LookReason::FailedAllocation),
            (asked, LookReason::Request),
        ];
        let urgent = urgent.into_iter().find_map(|(applies, reason)| applies.then_some(reason));
        let in_import = self.importing.1 && self.settings.look_interval.is_none();
        if let Some(reason) =
            urgent.or_else(|| self.schedule.due(now).filter(|_| !in_import)).filter(|_| !self.settings.is_alone)
        {
            self.look(reason);
        }
        self.polled = self.settings.clock.now();
        self.pace.before_sleep(self.polled);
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

    fn open_journal(&mut self) {
        // A daemon outlives the process that it was forked from, and that took the recording with it.
        if self.settings.is_alone && self.journal.is_deferred() && !self.settings.parts_folder.exists() {
            let _ = crate::calls::begin_recording(&self.settings.parts_folder.with_extension(""));
        }
        self.journal.open();
    }

    fn write_marks(&mut self) {
        let marks = TRACKER.with(|tracker| std::mem::take(&mut tracker.marks)).unwrap_or_default();
        marks.into_iter().for_each(|mark| self.journal.write(Body::Mark(mark)));
    }

    /// For `memwhy.why`. Says whether the heap was walked.
    pub fn look_now(&mut self) -> bool {
        self.write_failures();
        self.tick();
        let walked = self.look(LookReason::Request);
        self.tick();
        walked
    }

    fn write_software(&mut self, imports: Imports, complete: bool) {
        // After a fork the lock may belong to a thread that is gone.
        let Ok(mut inventory) = self.settings.inventory.try_lock() else { return };
        inventory.note_imports(imports);
        inventory.note_libraries();
        inventory.take_news(complete).into_iter().for_each(|news| self.journal.write(Body::Software(news)));
    }

    /// Runs in the thread whose allocation failed, with its frames still in place.
    pub fn post_mortem(&mut self) {
        self.write_failures();
        // cuDNN's benchmarking and searches for a batch size run out on purpose, many times.
        self.post_mortems += 1;
        if self.post_mortems <= 3 || self.post_mortems.is_power_of_two() {
            self.tick();
            self.look(LookReason::FailedAllocation);
        }
    }

    /// The last words. A process that has done little gets no look.
    pub fn finish(&mut self) {
        if self.settings.is_alone {
            return;
        }
        self.write_marks();
        self.write_failures();
        self.tick();
        // A second tick gives the levels as they are now, rather than their lowest since the last.
        self.tick();
        self.measure_copies();
        let is_worker = self.inherited > 0;
        let lasted = self.settings.clock.now() - self.began >= WORTH_RECORDING;
        if !is_worker && (lasted || self.is_first_process()) || self.schedule.has_changed() {
            self.look(LookReason::Exit);
        }
        self.write_software(pyo3::Python::try_attach(Imports::copy).unwrap_or_default(), true);
    }

    fn is_first_process(&self) -> bool {
        self.began < WORTH_RECORDING
    }

    fn tick(&mut self) {
        let taken = TRACKER.with(|tracker| (tracker.take_tick(), StartUp::of(tracker)));
        let Some((mut tick, start_up)) = taken else { return };
        start_up.measures(&tick).for_each(|(measure, lowest, highest)| self.schedule.observe(measure, lowest, highest));
        self.schedule.note_phases(tick.phases);
        self.pace.note_tick(&tick);
        let imported = start_up.imported;
        self.importing = (imported, imported > self.importing.0 + MIB / 2);
        tick.anonymous = process::own_memory().anonymous;
        self.last_tick = tick.clone();
        self.journal.write(Body::Tick(tick));
    }

    /// Late in a run ticks are seconds apart, which is too long for a sudden rise to wait.
    fn has_jumped(&self) -> bool {
        let jumped = TRACKER.with(|tracker| {
            let highest = self.last_tick.devices.iter().map(|level| level.highest).chain(std::iter::repeat(0));
            tracker
                .devices
                .iter()
                .zip(highest)
                .any(|(device, highest)| device.gauge.live > highest + (64 * MIB).max(highest / 8))
        });
        jumped == Some(true)
    }

    /// Copy-on-read allocates nothing and leaves RSS as it was, so it has to be sought.
    fn measure_copies(&mut self) {
        let began = self.settings.clock.now();
        self.next_copy_check = if self.inherited > 0 { began + 0.5 } else { f64::INFINITY };
        let Some(pages) = (self.inherited > 0 && began - self.began >= 0.5).then(Pages::read).and_then(Result::ok)
        else {
            return;
        };
        let inherited = TRACKER.with(|tracker| {
            let arenas = tracker.blocks().filter(|(_, block)| block.serial <= self.inherited && block.via == Via::Mmap);
            arenas.map(|(address, block)| address..address + block.size as usize).collect::<Vec<_>>()
        });
        let copied = inherited.into_iter().flatten().map(|range| pages.exclusive_in(range)).sum();
        self.schedule.observe(Measure::Copied, copied, copied);
        let now = self.settings.clock.now();
        self.next_copy_check = now + ((now - self.began) / 4.0).max(100.0 * (now - began)).max(0.5);
    }

    fn write_failures(&mut self) -> bool {
        let failures = TRACKER.with(|tracker| std::mem::take(&mut tracker.failures)).unwrap_or_default();
        // A program may probe for the largest block that it can get, over and over.
        let Some(failure) = failures.into_iter().next_back().filter(|_| self.failures_written < 100) else {
            return false;
        };
        self.failures_written += 1;
        self.open_journal();
        let on_host = failure.device == Device::HOST.0;
        self.journal.write(Body::FailedAllocation(failure));
        on_host && self.failures_written <= 2
    }

    /// Writes each device's peak if it is `rise` times the one last written.
    fn write_peaks(&mut self, rise: f64) {
        let heights: Vec<u64> = TRACKER
            .with(|tracker| tracker.devices.iter().map(|device| device.peak.bytes).collect())
            .unwrap_or_default();
        self.peaks.resize(heights.len(), Peak::default());
        for (device, (bytes, written)) in (0..).zip(heights.into_iter().zip(&mut self.peaks)) {
            let is_new = bytes >= MIB && bytes as f64 >= rise * written.bytes as f64;
            if let Some(peak) = is_new
                .then(|| peak::of_run(Device(device), &self.module_names))
                .flatten()
                .filter(|peak| peak != written)
            {
                self.journal.write(Body::Peak(peak.clone()));
                *written = peak;
            }
        }
    }

    pub fn request(&mut self, reason: LookReason, detail: Detail) -> Request {
        Request {
            reason,
            clock: self.settings.clock,
            inherited: self.inherited,
            headroom: self.room.headroom(),
            detail,
        }
    }

    /// Says whether the heap was walked.
    fn look(&mut self, reason: LookReason) -> bool {
        self.open_journal();
        let clock = self.settings.clock;
        let (began, request) = (clock.now(), self.request(reason, Detail::FOR_RECORDING));
        self.room.looking();
        let outcome = look::look(&request);
        let walked = matches!(&outcome, Ok(Some(outcome)) if outcome.look.objects > 0);
        match outcome {
            Ok(None) => {}
            // A census without holders is of no use where an earlier look has both.
            Ok(Some(outcome)) if outcome.look.objects == 0 && self.has_walked => {}
            Ok(Some(outcome)) => {
                self.has_walked = outcome.look.objects > 0;
                outcome.blind_spot.into_iter().for_each(|spot| self.journal.blind_spot(spot));
                self.journal.write(Body::Look(outcome.look));
                self.write_software(outcome.imports, false);
                if let Some(setup) = outcome.cuda_setup {
                    self.cuda_costs.at_look(setup, &mut self.journal);
                }
                // The model may be gone by the last look, and the peak still has its modules' addresses.
                if self.module_names.len() > 100_000 {
                    self.module_names.clear();
                }
                self.module_names.extend(outcome.module_names);
                self.write_peaks(0.0);
            }
            Err(error) => self.journal.blind_spot(BlindSpot {
                what: "holders".to_owned(),
                why: format!("/proc/self cannot be read ({error})"),
            }),
        }
        self.schedule.looked(began, clock.now());
        walked
    }
}

fn request_time(settings: &Settings) -> Option<SystemTime> {
    std::fs::metadata(memwhy_record::walk_request(&settings.parts_folder)).and_then(|about| about.modified()).ok()
}
