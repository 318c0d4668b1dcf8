//! Gives pages a mapping of their own and clears their accessed bits, so that `smaps` tells whether they are touched.

#![allow(unsafe_code)]

use std::ops::Range;

use rustix::mm::{Advice, madvise};

use super::arch::PAGE;

fn advise(pages: Range<usize>, advice: Advice) -> bool {
    // SAFETY: the kinds of advice that are given here change no byte and no permission, at any address.
    unsafe { madvise(pages.start as *mut _, pages.len(), advice) }.is_ok()
}

pub fn set_apart(pages: Range<usize>) -> bool {
    advise(pages, Advice::Random)
}

/// The kernel joins their mapping to its neighbours again.
pub fn join(pages: Range<usize>) {
    advise(pages, Advice::Normal);
}

/// For one page. Says whether the kernel did so. Linux can from 5.4 on.
pub fn begin(page: usize) -> bool {
    let has_begun = set_apart(page..page + PAGE) && {
        // The kernel clears no bit of a page that another process maps too, as a forked worker or a walk's copy does.
        is_resident(page).then(|| advise(page..page + PAGE, Advice::LinuxPopulateWrite));
        advise(page..page + PAGE, Advice::LinuxCold)
    };
    if !has_begun {
        end(page);
    }
    has_begun
}

fn is_resident(page: usize) -> bool {
    let mut state = 0u8;
    // SAFETY: the kernel checks the address, and writes one byte for one page.
    unsafe { libc::mincore(page as *mut _, PAGE, &mut state) == 0 && state & 1 == 1 }
}

pub fn end(page: usize) {
    join(page..page + PAGE);
}

/// Of all the process's anonymous pages.
pub fn clear_all() -> bool {
    std::fs::write("/proc/self/clear_refs", "2").is_ok()
}
