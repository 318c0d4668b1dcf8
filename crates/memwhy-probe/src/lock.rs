//! A lock that allocation hooks can use: it knows its owner, needs no thread-local storage, and can be held
//! across `fork`.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

pub struct Lock<T> {
    owner: AtomicUsize,
    value: UnsafeCell<T>,
}

// SAFETY: `with` hands out the value to one thread at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

/// Never zero, and the same in the child of a `fork` as in the thread that forked.
#[inline(always)]
pub fn thread_id() -> usize {
    let id;
    // SAFETY: by the x86-64 ABI the first word of a thread's control block is its own address, as `pthread_self` gives it.
    unsafe { std::arch::asm!("mov {}, fs:0", out(reg) id, options(nostack, pure, readonly, preserves_flags)) };
    id
}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self { owner: AtomicUsize::new(0), value: UnsafeCell::new(value) }
    }

    /// `None` if this thread holds the lock already, as when a signal handler allocates.
    pub fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> Option<R> {
        struct Held<'a, T>(&'a Lock<T>);
        impl<T> Drop for Held<'_, T> {
            fn drop(&mut self) {
                self.0.owner.store(0, Ordering::Release);
            }
        }
        let _held = self.acquire().then(|| Held(self))?;
        // SAFETY: this thread has just become the owner, and stays so until `_held` is dropped.
        Some(action(unsafe { &mut *self.value.get() }))
    }

    pub fn is_held_by_this_thread(&self) -> bool {
        self.owner.load(Ordering::Relaxed) == thread_id()
    }

    /// Whether the lock was taken. If so, [`Self::release`] must follow.
    pub fn acquire(&self) -> bool {
        let me = thread_id();
        let mut attempts = 0u32;
        loop {
            match self.owner.compare_exchange(0, me, Ordering::Acquire, Ordering::Relaxed) {
                Ok(_) => return true,
                Err(owner) if owner == me => return false,
                Err(_) if attempts < 100 => std::hint::spin_loop(),
                Err(_) if attempts < 120 => std::thread::yield_now(),
                // Sleeping lets an owner of lower priority run.
                Err(_) => std::thread::sleep(Duration::from_micros(100)),
            }
            attempts = attempts.saturating_add(1);
        }
    }

    /// # Safety
    /// This thread must hold the lock through [`Self::acquire`].
    pub unsafe fn release(&self) {
        self.owner.store(0, Ordering::Release);
    }
}
