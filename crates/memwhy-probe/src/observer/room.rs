//! How much more memory the process can take.

use memwhy_system::limits::Limits;
use memwhy_system::process;
use rustix::process::{Resource, getrlimit};

use super::MIB;

pub struct Room {
    limits: Option<Limits>,
    anonymous_at_look: u64,
    anonymous_at_check: u64,
}

impl Room {
    pub fn new() -> Self {
        let anonymous = process::own_memory().anonymous;
        Self { limits: None, anonymous_at_look: anonymous, anonymous_at_check: anonymous }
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
        let headroom = self.headroom();
        grown >= 32 * MIB && grown >= headroom || headroom < 256 * MIB && grown >= 96 * MIB
    }

    pub fn headroom(&mut self) -> u64 {
        if self.limits.is_none() {
            self.limits = Limits::of(std::process::id());
        }
        let physical = self.limits.as_ref().and_then(Limits::tightest).map(|limit| limit.headroom);
        let taken = process::own_memory().address_space;
        let address_space =
            [Resource::As, Resource::Data].map(|limit| getrlimit(limit).current.map(|most| most.saturating_sub(taken)));
        address_space.into_iter().chain([physical]).flatten().min().unwrap_or(u64::MAX / 2)
    }
}
