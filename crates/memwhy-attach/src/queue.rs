//! The main interpreter's ring of pending calls.
//!
//! The writes go in an order that leaves it sound after any of them: the entry, the index, and then the flags.

use crate::Refusal;
use crate::layout::{Layout, Signalling};
use crate::memory::Memory;

// In `PyThreadState`, from 3.13.
const NEXT_THREAD: u64 = 8;
const ITS_INTERPRETER: u64 = 16;
const EVAL_BREAKER: u64 = 24;
const CALLS_TO_DO_BIT: u8 = 1 << 2;
const MOST_THREADS: usize = 100_000;

pub struct Queue<'a> {
    memory: &'a Memory,
    layout: &'a Layout,
    runtime: u64,
    interpreter: u64,
    /// The function and its argument.
    call: [u64; 2],
    capacity: u32,
    first: u32,
    next: u32,
}

impl<'a> Queue<'a> {
    /// Checks what can be checked of the layout.
    pub fn find(memory: &'a Memory, layout: &'a Layout, runtime: u64, call: [u64; 2]) -> Result<Self, Refusal> {
        let interpreter = memory.word(runtime + layout.main_interpreter)?;
        if interpreter == 0 || memory.int(runtime.wrapping_add(layout.initialized))? == 0 {
            return Err(Refusal::Busy);
        }
        let (capacity, is_as_built) = match layout.signalling {
            Signalling::Shared { lock, .. } => (32, memory.int(memory.word(interpreter + lock)?)? <= 1),
            Signalling::PerThread { mutex, .. } => (300, memory.int(interpreter + mutex + 8)? == 300),
        };
        let (first, next) = (memory.int(interpreter + layout.first)?, memory.int(interpreter + layout.first + 4)?);
        let is_known =
            is_as_built && memory.word(interpreter + layout.runtime)? == runtime && first.max(next) < capacity;
        is_known
            .then_some(Self { memory, layout, runtime, interpreter, call, capacity, first, next })
            .ok_or(Refusal::UnknownLayout)
    }

    fn length(&self) -> u32 {
        (self.next + self.capacity - self.first) % self.capacity
    }

    fn entry_bytes(&self) -> u64 {
        (self.layout.first - self.layout.calls) / u64::from(self.capacity)
    }

    fn entry(&self, index: u32) -> u64 {
        self.interpreter + self.layout.calls + u64::from(index % self.capacity) * self.entry_bytes()
    }

    pub fn has_call(&self) -> bool {
        let is_ours = |entry: u64| [entry, entry + 8].map(|word| self.memory.word(word)) == self.call.map(Ok);
        (self.first..self.first + self.length()).any(|index| is_ours(self.entry(index)))
    }

    /// No thread may be in the middle of changing it, and it must have room.
    pub fn check_is_free(&self) -> Result<(), Refusal> {
        let (memory, at) = (self.memory, self.interpreter);
        let is_unlocked = match self.layout.signalling {
            Signalling::Shared { lock, .. } => memory.int(memory.word(at + lock)?)? == 1,
            Signalling::PerThread { mutex, head_mutex, .. } => {
                memory.byte(at + mutex)? == 0
                    && memory.byte(self.runtime.wrapping_add(head_mutex))? == 0
                    && memory.int(at + mutex + 4)? == self.length()
            }
        };
        (is_unlocked && self.length() + 1 < self.capacity).then_some(()).ok_or(Refusal::Busy)
    }

    /// A call that is there already only has its flags raised again.
    pub fn add(&self) -> Result<(), Refusal> {
        let (memory, at, threads) = (self.memory, self.interpreter, self.threads()?);
        if !self.has_call() {
            // Flags that are left over from an earlier call would have the argument freed.
            let entry = [self.call[0], self.call[1], 0].map(u64::to_ne_bytes).concat();
            memory.write(self.entry(self.next), &entry[..self.entry_bytes() as usize])?;
            self.set_length(self.length() + 1)?;
        }
        if let Signalling::Shared { eval_breaker, lock, .. } = self.layout.signalling {
            memory.set_int(at + lock + 8, 1)?;
            memory.set_int(at + eval_breaker, 1)?;
        }
        let raise = |flags: u64| memory.write(flags, &[memory.byte(flags)? | CALLS_TO_DO_BIT]);
        threads.into_iter().try_for_each(|thread| raise(thread + EVAL_BREAKER))
    }

    /// Only if it is the one call. A thread that finds its bit raised and no call lowers the bit itself.
    pub fn remove(&self) -> Result<(), Refusal> {
        let (memory, at) = (self.memory, self.interpreter);
        if self.length() != 1 || !self.has_call() {
            return Ok(());
        }
        self.set_length(0)?;
        if let Signalling::Shared { eval_breaker, lock, signals_pending } = self.layout.signalling
            && self.layout.minor < 12
        {
            // Only the main thread would lower these, and until then the others take the slow path at each instruction.
            memory.set_int(at + lock + 8, 0)?;
            let reasons = [at + eval_breaker + 4, at + lock + 12, self.runtime + signals_pending];
            if reasons.into_iter().all(|flag| memory.int(flag) == Ok(0)) {
                memory.set_int(at + eval_breaker, 0)?;
            }
        }
        Ok(())
    }

    fn set_length(&self, length: u32) -> Result<(), Refusal> {
        let (next, new_next) = (self.interpreter + self.layout.first + 4, (self.first + length) % self.capacity);
        let Signalling::PerThread { mutex, .. } = self.layout.signalling else {
            return self.memory.set_int(next, new_next);
        };
        // The count and the index must agree, so one write covers both and all that lies between.
        let count = self.interpreter + mutex + 4;
        let between = self.memory.up_to(count + 4, (next - count - 4) as usize);
        if between.len() as u64 != next - count - 4 {
            return Err(Refusal::Gone);
        }
        self.memory.write(count, &[&length.to_ne_bytes()[..], &between, &new_next.to_ne_bytes()].concat())
    }

    /// Those that have flags of their own.
    fn threads(&self) -> Result<Vec<u64>, Refusal> {
        let Signalling::PerThread { threads, .. } = self.layout.signalling else { return Ok(Vec::new()) };
        let (mut found, mut thread) = (Vec::new(), self.memory.word(self.interpreter + threads)?);
        while thread != 0 {
            if self.memory.word(thread + ITS_INTERPRETER)? != self.interpreter || found.len() == MOST_THREADS {
                return Err(Refusal::UnknownLayout);
            }
            found.push(thread);
            thread = self.memory.word(thread + NEXT_THREAD)?;
        }
        Ok(found)
    }
}
