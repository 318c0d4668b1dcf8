//! Tells `realloc`, with one load, that a block has changed too little to be entered anew.
//!
//! `text += piece` resizes one block millions of times, each by a few bytes.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The sampler picks smaller blocks too seldom to matter.
const LEAST_BYTES: usize = 4096;
/// Sizes are alike if they share so many bits after their highest, which puts them within one part in 64.
const LEADING_BITS: u32 = 6;
const LEAST_WITH_ROOM: usize = 1 << 20;
const CLASS_BITS: u32 = LEADING_BITS + usize::BITS.ilog2();

/// Each has a block's address and the class of the size that it was last given. A block that loses its slot is entered anew.
static LATEST: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];

#[inline(always)]
fn slot(address: usize) -> &'static AtomicU64 {
    &LATEST[address.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 58]
}

#[inline(always)]
fn key(address: usize, size: usize) -> u64 {
    let highest = size.ilog2();
    let leading = size >> (highest - LEADING_BITS) & ((1 << LEADING_BITS) - 1);
    (address as u64) << CLASS_BITS | u64::from(highest) << LEADING_BITS | leading as u64
}

#[inline(always)]
pub fn is_slight(address: usize, size: usize) -> bool {
    size >= LEAST_BYTES && slot(address).load(Relaxed) == key(address, size)
}

#[inline(always)]
pub fn note(address: usize, size: usize) {
    if size >= LEAST_BYTES && address != 0 {
        slot(address).store(key(address, size), Relaxed);
    }
}

/// What to ask of `realloc` for a slight change.
///
/// A mapping that cannot grow in place is moved to the highest gap that fits. With two such gaps, as a thread's arena or a walk
/// leaves them, it goes to and fro for each page that it gains. So a large block gets up to one part in 128 more, untouched.
#[inline(always)]
pub fn with_room(size: usize) -> usize {
    if size < LEAST_WITH_ROOM {
        size
    } else {
        size.saturating_add(size.wrapping_neg() & ((1 << (size.ilog2() - 7)) - 1))
    }
}

/// The next block at this address is another.
pub fn forget(address: usize) {
    if slot(address).load(Relaxed) >> CLASS_BITS == address as u64 {
        slot(address).store(0, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_slight_within_a_sixty_fourth_and_until_the_block_is_freed() {
        let (address, size) = (0x7f00_0000_0010, 1 << 20);
        note(address, size);
        assert_eq!([size + 16383, size + 16384, size - 1].map(|it| is_slight(address, it)), [true, false, false]);
        assert!(!is_slight(address + 16, size));
        forget(address);
        assert!(!is_slight(address, size));
    }

    #[test]
    fn only_a_large_block_gets_room() {
        assert_eq!([5001, 1 << 20, (1 << 20) + 1].map(with_room), [5001, 1 << 20, (1 << 20) + 8192]);
    }
}
