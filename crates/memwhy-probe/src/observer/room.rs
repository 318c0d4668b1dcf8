//! Whether the process is running short of memory.

use memwhy_system::process;

use super::MIB;
use crate::look::Meter;

pub struct Room {
    meter: Option<Meter>,
    anonymous_at_look: u64,
    anonymous_at_check: u64,
}

impl Room {
    pub fn new() -> Self {
        let anonymous = process::own_memory().anonymous;
        Self { meter: None, anonymous_at_look: anonymous, anonymous_at_check: anonymous }
    }

    pub fn looking(&mut self) {
        self.anonymous_at_look = process::own_memory().anonymous;
    }

    /// Whether the process has reached a new height since the last one.
    pub fn has_risen(&mut self) -> bool {
        let anonymous = process::own_memory().anonymous;
        let has_risen = anonymous >= self.anonymous_at_check + 8 * MIB;
        self.anonymous_at_check = if has_risen { anonymous } else { self.anonymous_at_check };
        has_risen
    }

    /// Whether, at that height, it has taken as much memory since the last look as it has left.
    pub fn is_short(&mut self) -> bool {
        let grown = self.anonymous_at_check.saturating_sub(self.anonymous_at_look);
        let headroom = self.meter.get_or_insert_with(Meter::new).read().bytes;
        grown >= 32 * MIB && grown >= headroom || headroom < 256 * MIB && grown >= 96 * MIB
    }
}
