//! A lock that allocation hooks can use: it knows its owner, needs no thread-local storage, and can be held
//! across `fork`.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use super::arch::thread_id;

/// Set in the owner's id, which is aligned, while it holds the lock only to keep others out during a fork.
const FOR_FORK: usize = 1;
/// The owner in a child that was forked while the value was being changed.
const BROKEN: usize = 2;
const NAP: Duration = Duration::from_micros(100);
/// Another library's fork handler may be waiting for the thread that wants this lock, so after this many naps the
/// thread takes it from the one that forks.
const NAPS_FOR_A_FORK: u32 = 2000;

pub struct Lock<T> {
    owner: AtomicUsize,
    value: UnsafeCell<T>,
}

// SAFETY: `with` hands out the value to one thread at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self { owner: AtomicUsize::new(0), value: UnsafeCell::new(value) }
    }

    /// `None` if this thread holds the lock already, as when a signal handler allocates, or if a fork has broken it.
    pub fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> Option<R> {
        struct Held<'a, T>(&'a Lock<T>);
        impl<T> Drop for Held<'_, T> {
            fn drop(&mut self) {
                self.0.owner.store(0, Ordering::Release);
            }
        }
        let _held = self.acquire(thread_id()).then(|| Held(self))?;
        // SAFETY: this thread has just become the owner, and stays so until `_held` is dropped. A thread that it took
        // the lock from had it only for a fork, and so has no reference to the value.
        Some(action(unsafe { &mut *self.value.get() }))
    }

    pub fn is_held_by_this_thread(&self) -> bool {
        self.owner.load(Ordering::Relaxed) & !FOR_FORK == thread_id()
    }

    fn acquire(&self, claim: usize) -> bool {
        let (mut attempts, mut expected) = (0u32, 0);
        loop {
            match self.owner.compare_exchange(
                std::mem::take(&mut expected),
                claim,
                Ordering::Acquire,
                Ordering::Relaxed,
            ) {
                Ok(_) => return true,
                Err(owner) if owner == BROKEN || owner & !FOR_FORK == claim & !FOR_FORK => return false,
                Err(_) if attempts < 100 => std::hint::spin_loop(),
                Err(_) if attempts < 120 => std::thread::yield_now(),
                Err(owner) if owner & FOR_FORK != 0 && attempts > NAPS_FOR_A_FORK => expected = owner,
                // Sleeping lets an owner of lower priority run.
                Err(_) => std::thread::sleep(NAP),
            }
            attempts = attempts.saturating_add(1);
        }
    }
}

/// A lock of any value, as the fork handlers see it.
pub trait AcrossFork: Sync {
    fn before_fork(&self);
    fn after_fork_in_parent(&self);
    /// Says whether the value is whole. If not, nobody gets it again.
    fn after_fork_in_child(&self) -> bool;
}

impl<T: Send> AcrossFork for Lock<T> {
    fn before_fork(&self) {
        self.acquire(thread_id() | FOR_FORK);
    }

    fn after_fork_in_parent(&self) {
        let _ = self.owner.compare_exchange(thread_id() | FOR_FORK, 0, Ordering::Release, Ordering::Relaxed);
    }

    fn after_fork_in_child(&self) -> bool {
        let after = match self.owner.load(Ordering::Relaxed) {
            owner if owner == 0 || owner & FOR_FORK != 0 => 0,
            owner if owner == thread_id() => owner,
            _ => BROKEN,
        };
        self.owner.store(after, Ordering::Relaxed);
        after != BROKEN
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_holds_it_is_refused_instead_of_waiting() {
        let lock = Lock::new(0);
        assert_eq!(lock.with(|_| lock.with(|_| ())), Some(None));
    }

    #[test]
    fn a_fork_that_waits_for_another_thread_lets_it_through() {
        let lock = Lock::new(0);
        lock.before_fork();
        std::thread::scope(|scope| _ = scope.spawn(|| lock.with(|value| *value += 1)));
        assert!(lock.after_fork_in_child());
        assert_eq!(lock.with(|value| *value), Some(1));
    }

    #[test]
    fn a_value_that_was_in_use_at_the_fork_is_lost_to_the_child() {
        let lock = Lock::new(0);
        std::thread::scope(|scope| _ = scope.spawn(|| lock.acquire(thread_id())));
        assert!(!lock.after_fork_in_child());
        assert_eq!(lock.with(|_| ()), None);
    }
}
