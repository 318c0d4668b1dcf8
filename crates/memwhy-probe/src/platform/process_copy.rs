//! Runs a function in a copy of the process, of which the program learns nothing.
//!
//! A bare `clone` runs no fork handlers, and a child that signals nothing when it ends is passed over by `wait`. The copy has only
//! the calling thread, so a lock that another thread held stays locked there for good. If that stops it, or it crashes, it is
//! killed and gives no answer.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::Acquire, Ordering::Release};
use std::time::Duration;

use memwhy_system::process::{self, COPY_NAME};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

/// Only the pages that are written take memory.
const ROOM_FOR_ANSWER: usize = 32 << 20;
const POLL: Duration = Duration::from_millis(2);
/// Polls are counted rather than seconds, since the whole job may be stopped meanwhile.
const MOST_IDLE_POLLS: u32 = 500;
/// Before 5.12 the pages that a device reads directly could end up with the copy, and before this a shared page cannot be watched.
const OLDEST_KERNEL: [u32; 2] = [5, 14];

/// A debugger would take the copy for a thread.
pub fn is_safe() -> bool {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let version: Vec<u32> = release.split(['.', '-']).take(2).filter_map(|number| number.parse().ok()).collect();
    version[..] >= OLDEST_KERNEL[..] && process::tracer(std::process::id()).is_none()
}

/// It is shared with the copy, and so needs no descriptor.
#[repr(C)]
struct Answer {
    /// Zero until the bytes are complete.
    length: AtomicUsize,
    bytes: [u8; ROOM_FOR_ANSWER],
}

/// The copy ends with this, and with the thread that made it.
pub struct ProcessCopy {
    /// `None` once it has been reaped.
    pid: Option<libc::pid_t>,
    answer: *mut Answer,
}

impl ProcessCopy {
    /// `with_locks` must call its argument once, holding every lock that `work` may need.
    pub fn start(with_locks: impl FnOnce(&mut dyn FnMut()), work: impl FnOnce() -> Option<Vec<u8>>) -> Option<Self> {
        let (access, sharing) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::NORESERVE);
        // SAFETY: the kernel chooses the address, so nothing is mapped over.
        let answer = unsafe { mmap_anonymous(null_mut(), size_of::<Answer>(), access, sharing) }.ok()?.cast();
        let (mut copy, mut pid, parent) = (Self { pid: None, answer }, -1, std::process::id());
        // The copy has its name from the start, so that no sweep takes it for one of the job's processes.
        let name = rustix::thread::name().ok()?;
        rustix::thread::set_name(COPY_NAME).ok()?;
        // SAFETY: with no flags this is a `fork` that runs no handlers and sends no signal. The child never returns from here.
        with_locks(&mut || pid = unsafe { libc::syscall(libc::SYS_clone, 0, 0, 0, 0, 0) } as libc::pid_t);
        if pid == 0 {
            let bytes = catch_unwind(AssertUnwindSafe(|| isolate(parent).then(work).flatten()));
            bytes.ok().flatten().inspect(|bytes| copy.write(bytes));
            leave(0);
        }
        let _ = rustix::thread::set_name(&name);
        copy.pid = Some(pid).filter(|&pid| pid > 0);
        copy.pid.map(|_| copy)
    }

    fn write(&mut self, bytes: &[u8]) {
        // SAFETY: the mapping is as large as an `Answer`, and the parent reads no byte before the length is set.
        let answer = unsafe { &mut *self.answer };
        if let Some(room) = answer.bytes.get_mut(..bytes.len()) {
            room.copy_from_slice(bytes);
            answer.length.store(bytes.len(), Release);
        }
    }

    /// Waits for as long as the copy works and `may_go_on` says so.
    pub fn answer(&mut self, mut may_go_on: impl FnMut() -> bool) -> Option<&[u8]> {
        let (mut worked, mut idle_polls) = (None, 0);
        while let Some(pid) = self.pid {
            // SAFETY: the status is not asked for.
            if unsafe { libc::waitpid(pid, null_mut(), libc::__WCLONE | libc::WNOHANG) } != 0 {
                self.pid = None;
                break;
            }
            let time = processor_time(pid);
            idle_polls = if std::mem::replace(&mut worked, time) == time { idle_polls + 1 } else { 0 };
            (idle_polls < MOST_IDLE_POLLS && may_go_on()).then(|| std::thread::sleep(POLL))?;
        }
        // SAFETY: the copy has ended, so nothing writes to the mapping.
        let answer = unsafe { &*self.answer };
        answer.bytes.get(..answer.length.load(Acquire)).filter(|bytes| !bytes.is_empty())
    }
}

impl Drop for ProcessCopy {
    fn drop(&mut self) {
        // SAFETY: a child that has not been reaped keeps its id, and nothing borrows from the mapping any more.
        unsafe {
            if let Some(pid) = self.pid {
                libc::kill(pid, libc::SIGKILL);
                libc::waitpid(pid, null_mut(), libc::__WCLONE);
            }
            let _ = munmap(self.answer.cast(), size_of::<Answer>());
        }
    }
}

fn processor_time(pid: libc::pid_t) -> Option<(i64, i64)> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: both calls write only to these locals.
    let is_read =
        unsafe { libc::clock_getcpuclockid(pid, &mut clock) == 0 && libc::clock_gettime(clock, &mut time) == 0 };
    is_read.then_some((time.tv_sec, time.tv_nsec))
}

extern "C" fn leave(_: c_int) -> ! {
    // SAFETY: it runs none of the program's exit handlers, and flushes none of its buffers.
    unsafe { libc::_exit(0) }
}

/// The copy must keep none of the program's pipes open, run none of its handlers of crashes, dump no core and never outlive it.
fn isolate(parent: u32) -> bool {
    // SAFETY: these are plain system calls on locals. No object that owns one of the closed descriptors is used or dropped here.
    let is_isolated = unsafe {
        let mut crashes = std::mem::zeroed();
        for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT, libc::SIGTRAP] {
            libc::signal(signal, leave as *const () as libc::sighandler_t);
            libc::sigaddset(&mut crashes, signal);
        }
        libc::sigprocmask(libc::SIG_UNBLOCK, &crashes, null_mut());
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) == 0
            && libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0) == 0
    };
    // If memory runs out after all, the kernel is to kill the copy.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    is_isolated && std::os::unix::process::parent_id() == parent
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer_of(work: impl FnOnce() -> Option<Vec<u8>>) -> Option<Vec<u8>> {
        let with_heap = |clone: &mut dyn FnMut()| _ = crate::platform::own_heap::SMALL_BLOCKS.with(|_| clone());
        ProcessCopy::start(with_heap, work).unwrap().answer(|| true).map(<[u8]>::to_vec)
    }

    #[test]
    fn what_the_copy_changes_stays_there() {
        let mut bytes = vec![1, 2];
        assert_eq!(answer_of(|| (bytes.push(3), Some(bytes.clone())).1), Some(vec![1, 2, 3]));
        assert_eq!(bytes, [1, 2]);
    }

    #[test]
    fn a_copy_that_crashes_or_waits_for_good_gives_no_answer() {
        // SAFETY: the fault ends the copy.
        assert_eq!(answer_of(|| Some(vec![unsafe { std::ptr::read_volatile(std::ptr::dangling::<u8>()) }])), None);
        assert_eq!(answer_of(|| (std::thread::sleep(Duration::from_secs(600)), Some(vec![1])).1), None);
    }
}
