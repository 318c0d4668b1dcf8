//! What is particular to x86-64, apart from the hooks' two gates.
#![allow(unsafe_code)]

use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};

pub const PAGE: usize = 4096;

/// Never zero, and the same in the child of a `fork` as in the thread that forked.
#[inline(always)]
pub fn thread_id() -> usize {
    let id;
    // SAFETY: by the x86-64 ABI the first word of a thread's control block is its own address, as `pthread_self` gives it.
    unsafe { std::arch::asm!("mov {}, fs:0", out(reg) id, options(nostack, pure, readonly, preserves_flags)) };
    id
}

/// Asks for an address to be brought into the cache.
#[inline(always)]
pub fn prefetch(address: usize) {
    // SAFETY: a prefetch is a hint, and faults on no address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address as *const i8) }
}
