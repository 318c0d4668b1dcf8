//! Threads of the probe's own.
#![allow(unsafe_code)]

use std::io;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use memwhy_system::process;

use super::libraries;

/// The kernel's id of the calling thread.
pub fn own_id() -> i32 {
    rustix::thread::gettid().as_raw_nonzero().get()
}

/// The new thread takes none of the program's signals.
pub fn spawn<R: Send + 'static>(work: impl FnOnce() -> R + Send + 'static) -> io::Result<JoinHandle<R>> {
    let builder = thread::Builder::new().name("memwhy".to_owned()).stack_size(1 << 20);
    // SAFETY: the sets are locals.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let spawned = builder.spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        spawned
    }
}

/// `join` returns a moment before the kernel stops counting the thread.
pub fn wait_until_uncounted(id: i32) {
    let (task, began) = (format!("/proc/self/task/{id}"), Instant::now());
    while std::fs::exists(&task).unwrap_or(false) && began.elapsed() < Duration::from_millis(100) {
        thread::yield_now();
    }
}

/// glibc and libstdc++ skip their atomic instructions until a process starts a thread, and never go back, which costs a loop of
/// small operators 6%. If the caller is the only thread again, this does.
pub fn resume_single_threaded() {
    let is_alone = process::threads(std::process::id()).len() == 1;
    if let Some(flag) = is_alone.then(|| libraries::symbol(c"__libc_single_threaded")).flatten() {
        // SAFETY: it is a writable `char`, which is true whenever there is one thread, and `pthread_create` clears it again.
        // No other thread exists to read it, and locks and reference counts have the same values in either mode.
        unsafe { (flag as *mut u8).write(1) };
    }
}
