//! Poisson sampling by bytes: each allocated byte is equally likely to be picked, whatever block it is in.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

use crate::lock::thread_id;

const DENSEST: u64 = 64 << 10;
const SPARSEST: u64 = 2 << 20;
/// For each second of the program's work. A sample costs up to 25 µs, its code and tables being out of the cache, so this
/// rate keeps them under half a percent.
const SAMPLES_PER_SECOND: f64 = 150.0;
/// Samples that stay alive are the ones that measure a leak, so they count for less against that rate.
const SURVIVOR_COST: f64 = 0.25;
const SHORTEST_TUNING: f64 = 0.05;
const LONGEST_LULL: f64 = 1.0;

/// Thread-local storage can itself allocate, so threads hash to slots. Two that share one lose an update now and
/// then, which moves a sample and harms nothing.
#[repr(align(64))]
struct Slot {
    bytes_left: AtomicI64,
    /// The mean that `bytes_left` was drawn with; zero before the first draw.
    mean: AtomicU64,
}

static SLOTS: [Slot; 256] = [const { Slot { bytes_left: AtomicI64::new(0), mean: AtomicU64::new(0) } }; 256];
static MEAN: AtomicU64 = AtomicU64::new(4 * DENSEST);
static DRAWS: AtomicU64 = AtomicU64::new(0);

#[inline(always)]
fn slot() -> &'static Slot {
    &SLOTS[thread_id().wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56]
}

/// Counts a small allocation, and says whether it is picked. If so, [`weigh`] must follow.
#[inline(always)]
pub fn picks(size: usize) -> bool {
    let bytes_left = &slot().bytes_left;
    let left = bytes_left.load(Relaxed) - size as i64;
    bytes_left.store(left, Relaxed);
    left < 0
}

/// The bytes that a picked block stands for. Also draws the distance to the next pick.
pub fn weigh(size: usize) -> u64 {
    let (slot, mean) = (slot(), MEAN.load(Relaxed));
    slot.bytes_left.store((-uniform().ln() * mean as f64) as i64, Relaxed);
    match slot.mean.swap(mean, Relaxed) {
        0 => size as u64,
        mean => (size as f64 / -(-(size as f64) / mean as f64).exp_m1()) as u64,
    }
}

/// SplitMix64, in (0, 1].
fn uniform() -> f64 {
    let mut bits = DRAWS.fetch_add(1, Relaxed).wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    ((bits ^ bits >> 31) >> 11).wrapping_add(1) as f64 / (1u64 << 53) as f64
}

/// Samples as densely as the program's rate of allocation makes cheap.
#[derive(Default)]
pub struct Tuner {
    draws: u64,
    alive: usize,
    time: f64,
    processor_time: f64,
}

impl Tuner {
    /// `alive` is the number of blocks that are tracked now.
    pub fn tune(&mut self, now: f64, processor_time: f64, alive: usize) {
        let elapsed = (now - self.time).max(1e-3);
        // A program that waits or shares its core has less time to spread the cost over.
        let worked = (processor_time - self.processor_time).clamp(elapsed / 5.0, elapsed);
        if worked < SHORTEST_TUNING {
            return;
        }
        let draws = DRAWS.load(Relaxed);
        let drawn = (draws - self.draws) as f64;
        let survivors = (alive.saturating_sub(self.alive) as f64).min(drawn);
        let rate = (drawn - survivors) / worked + SURVIVOR_COST * survivors / elapsed;
        // A lull between two bursts says nothing of the next burst.
        if rate < SAMPLES_PER_SECOND && elapsed < LONGEST_LULL.min(now / 20.0) {
            return;
        }
        let mean = MEAN.load(Relaxed) as f64 * (rate / SAMPLES_PER_SECOND).clamp(0.5, 4.0);
        MEAN.store((mean as u64).clamp(DENSEST, SPARSEST), Relaxed);
        *self = Self { draws, alive, time: now, processor_time };
    }
}
