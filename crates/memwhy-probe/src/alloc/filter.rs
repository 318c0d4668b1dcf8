//! Tells `free`, with one load, that a block is not tracked.
//!
//! That load is most of what tracking costs, because it can miss the cache. So the filter has one bit for each slot,
//! and neighbouring addresses get neighbouring slots: one cache line covers 8 KiB of the heap.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

const SLOT_BITS: u32 = 20;
const SLOTS: usize = 1 << SLOT_BITS;

static OCCUPIED: [AtomicU64; SLOTS / 64] = [const { AtomicU64::new(0) }; SLOTS / 64];
/// How many tracked blocks each slot has. A count that reaches the top stays there.
static COUNTS: [AtomicU8; SLOTS] = [const { AtomicU8::new(0) }; SLOTS];

/// The high bits keep apart blocks that are aligned alike, as the GPU's and other threads' arenas are.
#[inline(always)]
fn slot(address: usize) -> usize {
    ((address >> 4) + (address >> (4 + SLOT_BITS)).wrapping_mul(0x9E37)) % SLOTS
}

#[inline(always)]
pub fn may_be_tracked(address: usize) -> bool {
    let slot = slot(address);
    OCCUPIED[slot / 64].load(Relaxed) >> (slot % 64) & 1 != 0
}

/// Called under the tracker's lock.
pub fn count(address: usize, change: i8) {
    let slot = slot(address);
    let (count, word, bit) = (COUNTS[slot].load(Relaxed), &OCCUPIED[slot / 64], 1 << (slot % 64));
    if count != u8::MAX {
        let count = count.saturating_add_signed(change);
        COUNTS[slot].store(count, Relaxed);
        word.store(if count > 0 { word.load(Relaxed) | bit } else { word.load(Relaxed) & !bit }, Relaxed);
    }
}
