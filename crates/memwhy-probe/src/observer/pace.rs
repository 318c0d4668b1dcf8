//! How often the probe's thread wakes: often while memory rises, and seldom once it is steady. Each waking takes the
//! program's core and its cache, so a steady process sleeps on, and the hooks wake it if it starts to rise again.

use memwhy_record::Tick;

use super::MIB;
use crate::tracking::TRACKER;

const LIVELY_INTERVAL: f64 = 0.025;
const STEADY_INTERVAL: f64 = 0.5;
const STEADY_AFTER: f64 = 10.0;

pub struct Pace {
    last_rise: f64,
    is_steady: bool,
    /// By device: the level above which memory counts as rising, and the top since `ceilings_set`.
    ceilings: Vec<(u64, u64)>,
    ceilings_set: f64,
}

fn ceiling_over(top: u64) -> u64 {
    top + (top / 16).max(16 * MIB)
}

impl Pace {
    pub fn new(now: f64) -> Self {
        Self { last_rise: now, is_steady: false, ceilings: Vec::new(), ceilings_set: now }
    }

    pub fn interval(&self) -> f64 {
        if self.is_steady { STEADY_INTERVAL } else { LIVELY_INTERVAL }
    }

    pub fn note_rise(&mut self, now: f64) {
        self.last_rise = now;
    }

    pub fn note_tick(&mut self, tick: &Tick) {
        self.ceilings.resize(tick.devices.len(), (0, 0));
        for ((ceiling, top), level) in self.ceilings.iter_mut().zip(&tick.devices) {
            *top = level.highest.max(*top);
            if *top > *ceiling {
                (*ceiling, self.last_rise) = (ceiling_over(*top), tick.time);
            }
        }
        // A peak long past must not hide a new rise below it.
        if tick.time - self.ceilings_set >= STEADY_AFTER {
            self.ceilings.iter_mut().for_each(|(ceiling, top)| *ceiling = ceiling_over(std::mem::take(top)));
            self.ceilings_set = tick.time;
        }
    }

    /// Decides the next interval, and has the hooks watch meanwhile if it is long.
    pub fn before_sleep(&mut self, now: f64) {
        TRACKER.with(|tracker| {
            if self.is_steady && tracker.mailbox.alarm_levels.is_none() {
                self.last_rise = now;
            }
            self.is_steady = now - self.last_rise >= STEADY_AFTER;
            tracker.mailbox.alarm_levels =
                self.is_steady.then(|| self.ceilings.iter().map(|&(ceiling, _)| ceiling).collect());
        });
    }
}
