//! The new heights that a size reached, measured against the program's work.
//!
//! Only new heights count. A buffer that has filled stops reaching them while its loop goes on; a leak does not,
//! however much else rises and falls on top of it.

use std::ops::RangeInclusive;

use super::tuning::*;
use crate::evidence::Counter;

#[derive(Clone, Copy, Debug)]
pub struct Height {
    pub tick: usize,
    pub bytes: u64,
}

#[derive(Clone, Debug)]
pub struct Rise {
    /// The size from which it began.
    pub base: u64,
    /// Never empty.
    heights: Vec<Height>,
    /// The last part of the rise, which has no heights.
    noise: u64,
}

impl Rise {
    /// `None` if `sizes` never pass `base` by `least`. Sampling lets a plateau creep upwards, so the rise ends where
    /// all but `noise` of it is done.
    pub fn of(sizes: &[u64], base: u64, least: u64, noise: u64) -> Option<Self> {
        let whole = sizes.iter().max()?.checked_sub(base).filter(|&whole| whole >= least.max(1))?;
        let noise = share(NOISE_SHARE, whole).min(least).max(noise.min(share(LARGEST_NOISE_SHARE, whole)));
        let (mut heights, mut highest) = (Vec::new(), base);
        for (tick, &bytes) in sizes.iter().enumerate() {
            if bytes > highest + share(LEAST_HEIGHT_SHARE, whole).min(noise) {
                heights.push(Height { tick, bytes });
                highest = bytes;
            }
            if bytes + noise >= base + whole {
                break;
            }
        }
        (!heights.is_empty()).then_some(Self { base, heights, noise })
    }

    pub fn first(&self) -> Height {
        self.heights[0]
    }

    pub fn last(&self) -> Height {
        self.heights[self.heights.len() - 1]
    }

    pub fn ticks(&self) -> RangeInclusive<usize> {
        self.first().tick..=self.last().tick
    }

    pub fn bytes(&self) -> u64 {
        self.last().bytes - self.base
    }

    pub fn height_count(&self) -> u64 {
        self.heights.len() as u64
    }

    /// The work between each height and the next.
    fn pauses(&self, work: &Counter) -> impl Iterator<Item = u64> {
        self.heights.array_windows().map(|[earlier, later]| work.during(earlier.tick + 1..=later.tick))
    }

    /// What follows the last long pause, such as a leak that began long after something was loaded.
    pub fn last_part(mut self, work: &Counter) -> Self {
        while let Some((before, pause)) = self.pauses(work).enumerate().max_by_key(|&(_, pause)| pause)
            && pause > share(SPLITTING_PAUSE_SHARE, work.during(self.ticks()))
        {
            let later = Self { base: self.heights[before].bytes, heights: self.heights.split_off(before + 1), ..self };
            // A last small step does not undo a long rise before it.
            if self.height_count() < FEWEST_REPEATS || later.height_count() >= FEWEST_REPEATS {
                self = later;
            }
        }
        self
    }

    /// Whether this work went on all through the rise, and so can speak for the code that feeds it.
    pub fn keeps_pace_with(&self, work: &Counter) -> bool {
        let first = work.during(self.first().tick..=self.first().tick);
        let active = self.pauses(work).chain([first]).filter(|&done| done > 0).count();
        active as u64 >= FEWEST_REPEATS.min(self.height_count())
    }

    /// What it gained once the work had passed `done`.
    fn gain_after(&self, work: &Counter, done: u64) -> u64 {
        let reached = self.heights.iter().rfind(|height| work.after(height.tick) <= done);
        self.last().bytes - reached.map_or(self.base, |height| height.bytes)
    }

    /// Whether the work went on up to the tick `end` while the size stopped, or nearly stopped, rising.
    pub fn has_levelled_off(&self, work: &Counter, end: usize) -> bool {
        self.is_level_over(LAST_STRETCH_SHARE, work, end)
    }

    /// Likewise by work that is known from this many samples. A few may all fall late by chance, so the stretch is longer.
    pub fn has_levelled_off_by_samples(&self, work: &Counter, samples: u64, end: usize) -> bool {
        let error = (LAST_STRETCH_SHARE / samples.max(1) as f64).sqrt();
        self.is_level_over(LAST_STRETCH_SHARE + NOISE_ERRORS * error, work, end)
    }

    fn is_level_over(&self, last_share: f64, work: &Counter, end: usize) -> bool {
        let (began, span) = (work.before(self.first().tick), work.during(self.first().tick..=end));
        let longest_pause = self.pauses(work).max().unwrap_or(0);
        let stretch = share(last_share.max(LAST_STRETCH_NOISES * self.noise as f64 / self.bytes() as f64), span)
            .max(share(LAST_STRETCH_PAUSES, longest_pause))
            .max(1);
        let Some(before_stretch) = span.checked_sub(stretch).filter(|&before| before > 0) else { return false };
        let warm_up = share(WARM_UP_SHARE, span);
        let usual_pace = self.gain_after(work, began + warm_up) as f64 / (span - warm_up) as f64;
        let last_pace = self.gain_after(work, began + before_stretch) as f64 / stretch as f64;
        last_pace <= LEVELLED_PACE_SHARE * usual_pace
    }

    /// Whether `size` is no more than it had by the end of the warm-up, so that its later heights came and went.
    pub fn is_undone_by(&self, size: u64, work: &Counter) -> bool {
        size + self.gain_after_warm_up(work) <= self.last().bytes + self.noise && size + self.noise < self.last().bytes
    }

    fn gain_after_warm_up(&self, work: &Counter) -> u64 {
        self.gain_after(work, work.before(self.first().tick) + share(WARM_UP_SHARE, work.during(self.ticks())))
    }

    /// The bytes that came at a kept-up pace: less a warm-up that was much steeper, or one jump that dwarfs the rest.
    pub fn steady_bytes(&self, work: &Counter) -> u64 {
        if self.height_count() < FEWEST_REPEATS {
            return self.bytes();
        }
        let later = self.gain_after_warm_up(work);
        let steps = self.heights.array_windows().map(|[earlier, later]| later.bytes - earlier.bytes);
        let largest_step = steps.fold(self.first().bytes - self.base, u64::max);
        (later + later.min(self.bytes() - later)).min(FEWEST_REPEATS * (self.bytes() - largest_step))
    }
}
