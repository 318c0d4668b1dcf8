//! The mappings that the probe's heap is made of, and their total.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The start and length of each mapping. One that finds no slot is merely missing from the ledger.
static MAPPINGS: [(AtomicUsize, AtomicUsize); 1024] = [const { (AtomicUsize::new(0), AtomicUsize::new(0)) }; 1024];
static MAPPED_BYTES: AtomicUsize = AtomicUsize::new(0);
static MOST_MAPPED: AtomicUsize = AtomicUsize::new(0);

pub fn mapped_bytes() -> u64 {
    MAPPED_BYTES.load(Relaxed) as u64
}

/// The most that was mapped since the last call.
pub fn take_most_mapped() -> u64 {
    MOST_MAPPED.swap(0, Relaxed) as u64
}

pub fn mappings() -> Vec<Range<usize>> {
    let ranges = MAPPINGS.iter().map(|(start, length)| (start.load(Relaxed), length.load(Relaxed)));
    ranges.filter(|&(start, _)| start != 0).map(|(start, length)| start..start + length).collect()
}

/// Notes that one mapping has become another. Either may be `0..0`.
pub(super) fn register(old: Range<usize>, new: Range<usize>) {
    let claimed = |slot: &&(AtomicUsize, AtomicUsize)| {
        slot.0.load(Relaxed) == old.start && slot.0.compare_exchange(old.start, new.start, Relaxed, Relaxed).is_ok()
    };
    if let Some(slot) = MAPPINGS.iter().find(claimed) {
        slot.1.store(new.len(), Relaxed);
    }
    MAPPED_BYTES.fetch_add(new.len().wrapping_sub(old.len()), Relaxed);
    MOST_MAPPED.fetch_max(MAPPED_BYTES.load(Relaxed), Relaxed);
}

/// Goes through `syscall`, which allocators leave alone although they may stand in for `mmap`, and which a test can refuse.
///
/// # Safety
/// As for the system call.
unsafe fn call(number: libc::c_long, [a, b, c, d]: [usize; 4]) -> Option<usize> {
    // SAFETY: the caller's promise. The last two arguments are `mmap`'s for no file, and `errno` is this thread's own.
    unsafe {
        let errno = *libc::__errno_location();
        let result = libc::syscall(number, a, b, c, d, -1isize, 0usize);
        *libc::__errno_location() = errno;
        usize::try_from(result).ok()
    }
}

pub(super) fn map(length: usize, flags: c_int) -> Option<usize> {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | flags);
    // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
    unsafe { call(libc::SYS_mmap, [0, length, access as usize, flags as usize]) }
}

/// # Safety
/// `old` must be pages from [`map`], which nothing points into if they move.
pub(super) unsafe fn remap(old: Range<usize>, length: usize) -> Option<usize> {
    // SAFETY: the caller's promise.
    unsafe { call(libc::SYS_mremap, [old.start, old.len(), length, libc::MREMAP_MAYMOVE as usize]) }
}

/// # Safety
/// `pages` must be from [`map`], and no longer in use.
pub(super) unsafe fn unmap(pages: Range<usize>) {
    // SAFETY: the caller's promise.
    unsafe { call(libc::SYS_munmap, [pages.start, pages.len(), 0, 0]) };
}
