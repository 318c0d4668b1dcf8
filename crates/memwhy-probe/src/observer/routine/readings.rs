//! What is recorded without pausing the program: ticks, failures, marks and software.

use memwhy_record::{Body, Device, LastSample, SharedMemoryFailure};
use memwhy_system::process;

use super::Observer;
use crate::devices::cuda::events;
use crate::look::inventory::Imports;
use crate::observer::MIB;
use crate::observer::schedule::{Measure, Schedule};
use crate::observer::settings::begin_recording;
use crate::observer::start_up::StartUp;
use crate::tracking::{TRACKER, reads};

const LEAST_UNTOUCHED: u64 = 64 * MIB;
/// In seconds, as when the thread polls.
const SHORTEST_TICK: f64 = 0.025;

impl Observer {
    pub(super) fn tick(&mut self) {
        let taken = TRACKER.with(|tracker| (tracker.take_tick(), StartUp::of(tracker)));
        let Some((mut tick, start_up)) = taken else { return };
        start_up.measures(&tick).for_each(|(measure, lowest, highest)| self.schedule.observe(measure, lowest, highest));
        self.schedule.note_phases(tick.phases);
        self.pace.note_tick(&tick);
        self.is_importing = start_up.imported > std::mem::replace(&mut self.imported, start_up.imported) + MIB / 2;
        (tick.anonymous, tick.graphs) = (process::own_memory().anonymous, events::graphs());
        tick.processor_time = Some(self.programs_processor_time());
        // A block that is mostly untouched grows as it is filled in, with no allocation.
        if tick.devices.first().is_some_and(|host| host.lowest > tick.anonymous + LEAST_UNTOUCHED) {
            self.schedule.observe(Measure::Resident, tick.anonymous, tick.anonymous);
        }
        if start_up.has_arena() && !self.is_importing {
            let gained = start_up.beyond_tracked(&tick).saturating_sub(self.untracked_at_start);
            self.schedule.observe(Measure::Untracked, gained, gained);
        } else {
            self.untracked_at_start = start_up.beyond_tracked(&tick);
        }
        self.last_tick = tick.clone();
        self.journal.write(Body::Tick(tick));
    }

    pub(super) fn is_tick_due(&self, now: f64) -> bool {
        now - self.last_tick.time >= ((now - self.began) / 200.0).clamp(0.09, 10.0) || self.has_jumped()
    }

    /// The schedule is not told, since it must take the levels before the walk for those that the walk saw.
    pub(super) fn tick_beside_walk(&mut self) {
        let now = self.settings.clock.now();
        if now - self.last_tick.time >= SHORTEST_TICK && self.is_tick_due(now) {
            let schedule = std::mem::replace(&mut self.schedule, Schedule::new(now, None));
            self.tick();
            self.schedule = schedule;
            self.schedule.note_phases(self.last_tick.phases);
        }
    }

    /// Walks are most of what the probe itself takes.
    fn programs_processor_time(&self) -> f64 {
        process::processor_time() - self.walking_time
    }

    /// The next tick has the results. Unless `at_any_rate`, the pages are read only to end a watch that another has replaced.
    pub(super) fn measure_reads(&mut self, at_any_rate: bool) {
        let state = TRACKER.with(|tracker| tracker.watches.state());
        if state.is_some_and(|(count, has_replaced)| has_replaced || at_any_rate && count > 0) {
            let mappings = reads::read_bits();
            TRACKER.with(|tracker| tracker.take_in_reads(&mappings));
        }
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

    pub(super) fn measure_copies(&mut self) {
        if let Some(copied) = self.copies.measure(self.settings.clock) {
            self.schedule.observe(Measure::Copied, copied, copied);
        }
    }

    /// Gives the device on which an allocation has failed since the last call.
    pub(super) fn write_failure(&mut self) -> Option<Device> {
        let unwritten = TRACKER.with(|tracker| {
            let (time, is_written) = tracker.mailbox.shared_memory_failure.as_mut()?;
            (!std::mem::replace(is_written, true)).then_some(*time)
        });
        if let Some(time) = unwritten.flatten() {
            self.open_journal();
            self.journal.write(Body::SharedMemoryFailure(SharedMemoryFailure { time }));
        }
        let failure = TRACKER.with(|tracker| tracker.mailbox.failure.take())??;
        let device = Device(failure.device);
        (self.fingerprint, self.last_refusing) = (None, device);
        self.open_journal();
        self.journal.write(Body::FailedAllocation(failure));
        Some(device)
    }

    pub(super) fn write_last_sample(&mut self) {
        if let Some(status) = process::status(std::process::id()) {
            self.journal.write(Body::LastSample(LastSample { time: self.settings.clock.now(), sample: status.sample }));
        }
    }

    pub(super) fn write_marks(&mut self) {
        let marks = TRACKER.with(|tracker| std::mem::take(&mut tracker.mailbox.marks)).unwrap_or_default();
        marks.into_iter().for_each(|mark| self.journal.write(Body::Mark(mark)));
    }

    pub(super) fn write_software(&mut self, imports: Imports, complete: bool) {
        // After a fork the lock may belong to a thread that is gone.
        let Ok(mut inventory) = self.settings.inventory.try_lock() else { return };
        inventory.note_imports(imports);
        inventory.note_libraries();
        inventory.take_news(complete).into_iter().for_each(|news| self.journal.write(Body::Software(news)));
    }

    pub(super) fn open_journal(&mut self) {
        // A daemon outlives the process that it was forked from, and that took the recording with it.
        if self.settings.is_alone() && self.journal.is_deferred() && !self.settings.parts_folder.exists() {
            let _ = begin_recording(&self.settings.parts_folder.with_extension(""));
        }
        self.journal.open();
    }
}
