//! Reads of this process's memory that fail instead of crashing.
//!
//! C++ objects are not guarded by the GIL, so `backward()` in another thread may free one while it is read.
//! The kernel does the copying, and what comes back may be stale or torn: callers check what they get.
//! `process_vm_readv` would do too, but it pins pages, which un-shares them in a forked worker. So it
//! is used only where `/proc/self/mem` is closed to the process, as after `setuid`.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::arch::PAGE;

const CACHED_PAGES: usize = 1024;
const HIGHEST_USER_ADDRESS: usize = 1 << 56;

pub struct Checked {
    memory: Option<File>,
    /// Which page each slot holds, and where to read that: in `pages`, in place, or at zero if it cannot be read.
    slots: Vec<(usize, usize)>,
    pages: Vec<u8>,
}

impl Checked {
    pub fn open() -> Self {
        Self::with_cache(CACHED_PAGES)
    }

    pub fn for_a_few_reads() -> Self {
        Self::with_cache(4)
    }

    /// `count` is a power of two.
    fn with_cache(count: usize) -> Self {
        let memory = File::open("/proc/self/mem").ok().map(memwhy_record::out_of_the_way);
        Self { memory, slots: vec![(0, 0); count], pages: vec![0; count * PAGE] }
    }

    /// Has the page of `address` read in place from now on, which spares a system call.
    ///
    /// # Safety
    /// Something on that page must stay alive for as long as this reader does.
    #[inline(always)]
    pub unsafe fn vouch_for(&mut self, address: usize) {
        let (number, mask) = (address / PAGE, self.slots.len() - 1);
        self.slots[number & mask] = (number, number * PAGE);
    }

    /// `T` must not reach past the end of the page.
    #[inline(always)]
    fn read<T: Copy>(&mut self, address: usize) -> Option<T> {
        let number = address / PAGE;
        let slot = number & (self.slots.len() - 1);
        if self.slots[slot].0 != number {
            self.load(number)?;
        }
        let page = self.slots[slot].1;
        // SAFETY: the page is a copy in `pages`, which the probe's heap aligns, or else one that
        // was vouched for. Another thread may be writing to that, which only makes the value stale.
        (page != 0).then(|| unsafe { ((page + address % PAGE) as *const T).read_volatile() })
    }

    /// A number that cannot be a page's leaves the cache as it is.
    #[inline(never)]
    fn load(&mut self, number: usize) -> Option<()> {
        let slot = (16..HIGHEST_USER_ADDRESS / PAGE).contains(&number).then_some(number & (self.slots.len() - 1))?;
        let page = &mut self.pages[slot * PAGE..][..PAGE];
        let was_read = match &self.memory {
            Some(memory) => memory.read_exact_at(page, (number * PAGE) as u64).is_ok(),
            None => read_by_call(page, number * PAGE),
        };
        self.slots[slot] = (number, if was_read { page.as_ptr() as usize } else { 0 });
        Some(())
    }

    /// `None` for an address that is unaligned or not mapped.
    #[inline]
    pub fn word(&mut self, address: usize) -> Option<usize> {
        if !address.is_multiple_of(8) {
            return None;
        }
        self.read(address)
    }

    #[inline]
    pub fn field(&mut self, base: usize, offset: usize) -> Option<usize> {
        self.word(base.checked_add(offset)?)
    }

    pub fn byte(&mut self, address: usize) -> Option<u8> {
        self.read(address)
    }

    pub fn c_string(&mut self, address: usize, most: usize) -> Option<String> {
        let bytes: Vec<u8> =
            (0..most).map_while(|at| self.byte(address.wrapping_add(at)).filter(|&byte| byte != 0)).collect();
        String::from_utf8(bytes).ok().filter(|text| !text.is_empty())
    }
}

fn read_by_call(page: &mut [u8], address: usize) -> bool {
    let [to, from] = [page.as_mut_ptr(), address as *mut u8]
        .map(|start| libc::iovec { iov_base: start.cast(), iov_len: page.len() });
    // SAFETY: the kernel writes only to `page`, and checks the address that it reads.
    unsafe { libc::process_vm_readv(libc::getpid(), &to, 1, &from, 1, 0) == page.len() as isize }
}
