//! Tells `free`, mostly with one load, that a block is not tracked.
//!
//! That load is most of what tracking costs if it misses the cache. So neighbouring addresses get neighbouring bits,
//! and a coarse level comes first, in which one cache line covers 512 KiB of the heap.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

static COARSE: Level<10, { 1 << 11 }> = Level::new();
static FINE: Level<4, { 1 << 14 }> = Level::new();

/// A bit for each `1 << GRAIN_BITS` bytes of address space, folded into `WORDS` words.
struct Level<const GRAIN_BITS: u32, const WORDS: usize> {
    occupied: [AtomicU64; WORDS],
    /// How many tracked blocks each bit stands for. A count that reaches the top stays there.
    counts: [[AtomicU8; 64]; WORDS],
}

impl<const GRAIN_BITS: u32, const WORDS: usize> Level<GRAIN_BITS, WORDS> {
    const fn new() -> Self {
        Self {
            occupied: [const { AtomicU64::new(0) }; WORDS],
            counts: [const { [const { AtomicU8::new(0) }; 64] }; WORDS],
        }
    }

    /// The high bits keep apart blocks that are aligned alike, as the GPU's and other threads' arenas are.
    #[inline(always)]
    fn word_and_bit(address: usize) -> (usize, usize) {
        let grain = address >> GRAIN_BITS;
        let slot = grain.wrapping_add((grain / (64 * WORDS)).wrapping_mul(0x9E37));
        (slot / 64 % WORDS, slot % 64)
    }

    #[inline(always)]
    fn has(&self, address: usize) -> bool {
        let (word, bit) = Self::word_and_bit(address);
        self.occupied[word].load(Relaxed) >> bit & 1 != 0
    }

    fn count(&self, address: usize, change: i8) {
        let (word, bit) = Self::word_and_bit(address);
        let (count, word) = (&self.counts[word][bit], &self.occupied[word]);
        if count.load(Relaxed) != u8::MAX {
            let blocks = count.load(Relaxed).saturating_add_signed(change);
            count.store(blocks, Relaxed);
            word.store(word.load(Relaxed) & !(1 << bit) | u64::from(blocks > 0) << bit, Relaxed);
        }
    }
}

#[inline(always)]
pub fn may_be_tracked(address: usize) -> bool {
    COARSE.has(address) && FINE.has(address)
}

/// Called under the tracker's lock.
pub fn count(address: usize, change: i8) {
    COARSE.count(address, change);
    FINE.count(address, change);
}
