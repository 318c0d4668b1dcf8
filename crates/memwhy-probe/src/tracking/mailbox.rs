//! What the program's threads leave for the probe's own. It is kept under the tracker's lock.

use memwhy_record::{FailedAllocation, Mark, Milestone};

use crate::platform::alarm;

pub struct Mailbox {
    pub opened: super::opened::Opened,
    /// Only the latest matters: it is the one that the program may die of.
    pub failure: Option<FailedAllocation>,
    /// When shared memory first ran out, and whether that has been written.
    pub shared_memory_failure: Option<(f64, bool)>,
    /// Whether a loop's growth, and whether a peak, has passed its mark since these were last taken.
    pub piled_up: bool,
    pub peaked: bool,
    pub marks: Vec<Mark>,
    pub milestones: Vec<Milestone>,
    /// By device, the live bytes past which the probe's thread is woken. Set to `None` when one is crossed.
    pub alarm_levels: Option<Vec<u64>>,
}

impl Mailbox {
    pub const fn new() -> Self {
        Self {
            opened: super::opened::Opened::new(),
            failure: None,
            shared_memory_failure: None,
            piled_up: false,
            peaked: false,
            marks: Vec::new(),
            milestones: Vec::new(),
            alarm_levels: None,
        }
    }

    pub(super) fn note_failure(&mut self, failure: FailedAllocation) {
        self.failure = Some(failure);
        self.alarm_levels.take().inspect(|_| alarm::ring());
    }

    pub(super) fn note_mark(&mut self) {
        self.piled_up = true;
        alarm::ring();
    }

    pub(super) fn note_peak(&mut self) {
        self.peaked = true;
        alarm::ring();
    }

    pub(super) fn note_level(&mut self, device: u32, live: u64) {
        let is_passed = |levels: &mut Vec<u64>| levels.get(device as usize).is_none_or(|&level| live > level);
        self.alarm_levels.take_if(is_passed).inspect(|_| alarm::ring());
    }
}
