//! How often the probe's thread wakes: often while memory rises, and seldom once it is steady. Each waking takes the
//! program's core and its cache, so a steady process sleeps on, and the hooks wake it if it starts to rise again.

use memwhy_record::Tick;

use super::MIB;
use crate::tracking::TRACKER;

const LIVELY_INTERVAL: f64 = 0.025;
/// Once for each tick, so that the recording of a calm process is no coarser.
const CALM_INTERVAL: f64 = 0.1;
const STEADY_INTERVAL: f64 = 0.5;
const CALM_AFTER: f64 = 1.0;
const STEADY_AFTER: f64 = 10.0;

pub struct Pace {
    last_rise: f64,
    interval: f64,
    /// By device: the level above which memory counts as rising, and the top since `ceilings_set`.
    ceilings: Vec<(u64, u64)>,
    ceilings_set: f64,
}

fn ceiling_over(top: u64) -> u64 {
    top + (top / 16).max(16 * MIB)
}

impl Pace {
    pub fn new(now: f64) -> Self {
        Self { last_rise: now, interval: LIVELY_INTERVAL, ceilings: Vec::new(), ceilings_set: now }
    }

    pub fn interval(&self) -> f64 {
        self.interval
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
            if self.interval > LIVELY_INTERVAL && tracker.mailbox.alarm_levels.is_none() {
                self.last_rise = now;
            }
            self.interval = match now - self.last_rise {
                STEADY_AFTER.. => STEADY_INTERVAL,
                CALM_AFTER.. => CALM_INTERVAL,
                _ => LIVELY_INTERVAL,
            };
            let ceilings = || self.ceilings.iter().map(|&(ceiling, _)| ceiling).collect();
            tracker.mailbox.alarm_levels = (self.interval > LIVELY_INTERVAL).then(ceilings);
        });
    }
}
