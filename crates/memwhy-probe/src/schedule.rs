//! When to look. A look is worth its pause when something has grown to a new height, so a steady program gets few,
//! and one that leaks gets a number that grows with the logarithm of its size.

use memwhy_record::LookReason;
use rustc_hash::FxHashMap;

const MIB: u64 = 1 << 20;
const LEAST_GROWTH: u64 = 32 * MIB;
/// Seconds that looks may take at the start, and the share of the run that they may take after that.
const FIRST_CREDIT: f64 = 3.0;
const CREDIT_SHARE: f64 = 0.008;
const FIRST_ROUTINE_AGE: f64 = 5.0;

/// Something whose growth calls for a look.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Measure {
    Site(u32),
    /// Less what imports allocated.
    Device(u32),
    /// In a forked process, inherited pages that have been copied.
    Copied,
}

#[derive(Clone, Copy, Default)]
struct Heights {
    latest: u64,
    highest: u64,
    /// `highest` and `latest` as they were at the last look.
    highest_then: u64,
    latest_then: u64,
}

pub struct Schedule {
    heights: FxHashMap<Measure, Heights>,
    began: f64,
    looks: u32,
    spent: f64,
    quiet_until: f64,
    next_routine: f64,
    /// Overrides everything else, for tests and for those who want more.
    fixed_interval: Option<f64>,
}

impl Schedule {
    pub fn new(now: f64, fixed_interval: Option<f64>) -> Self {
        let next_routine = now + fixed_interval.unwrap_or(FIRST_ROUTINE_AGE);
        Self {
            heights: FxHashMap::default(),
            began: now,
            looks: 0,
            spent: 0.0,
            quiet_until: now,
            next_routine,
            fixed_interval,
        }
    }

    pub fn observe(&mut self, measure: Measure, bytes: u64) {
        let heights = self.heights.entry(measure).or_default();
        (heights.latest, heights.highest) = (bytes, heights.highest.max(bytes));
    }

    /// Takes what has been observed so far as no growth.
    pub fn settle(&mut self) {
        for heights in self.heights.values_mut() {
            (heights.highest_then, heights.latest_then) = (heights.highest, heights.latest);
        }
    }

    pub fn looked(&mut self, began: f64, now: f64) {
        self.settle();
        self.looks += 1;
        self.spent += now - began;
        self.quiet_until = now + (now - began);
        self.next_routine = now + self.fixed_interval.unwrap_or((now - self.began).max(FIRST_ROUTINE_AGE));
    }

    /// Whether anything is above its height at the last look by this share.
    fn has_grown_by(&self, share: f64) -> bool {
        self.heights.values().any(|heights| {
            heights.latest.saturating_sub(heights.highest_then)
                >= LEAST_GROWTH.max((share * heights.highest_then as f64) as u64)
        })
    }

    pub fn has_changed(&self) -> bool {
        self.heights.values().any(|heights| heights.latest.abs_diff(heights.latest_then) >= LEAST_GROWTH)
    }

    pub fn due(&self, now: f64) -> Option<LookReason> {
        let affordable = self.spent < FIRST_CREDIT + CREDIT_SHARE * (now - self.began);
        if self.fixed_interval.is_some() && now >= self.next_routine {
            Some(LookReason::Routine)
        } else if now < self.quiet_until {
            None
        } else if self.has_grown_by(if affordable { 0.3 } else { 1.0 }) {
            Some(LookReason::Growth)
        } else {
            (affordable && now >= self.next_routine && (self.looks == 0 || self.has_changed()))
                .then_some(LookReason::Routine)
        }
    }
}
