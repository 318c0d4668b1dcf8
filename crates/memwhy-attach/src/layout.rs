//! Where each version of CPython keeps its pending calls, on x86-64. The names are those of `pycore_*.h`.

use crate::Refusal;
use crate::memory::Memory;

// In `_Py_DebugOffsets`, with which `_PyRuntime` begins from 3.13.
const FREE_THREADED: u64 = 16;
const OFFSET_OF_FINALIZING: u64 = 32;
const OFFSET_OF_INTERPRETERS: u64 = 40;

pub struct Layout {
    pub minor: u8,
    /// In `_PyRuntimeState`.
    pub initialized: u64,
    pub main_interpreter: u64,
    /// In `PyInterpreterState`, as is all that follows unless it says otherwise.
    pub runtime: u64,
    pub calls: u64,
    /// The index of the oldest call. That of the next free entry follows it.
    pub first: u64,
    pub signalling: Signalling,
}

/// How the evaluation loop learns that there is a call.
pub enum Signalling {
    /// One flag for the interpreter, which sums up the others. `gil_drop_request` follows it.
    Shared {
        eval_breaker: u64,
        /// A pointer to a semaphore. `calls_to_do` and `async_exc` follow it.
        lock: u64,
        /// In `_PyRuntimeState`.
        signals_pending: u64,
    },
    /// A bit in each thread's state.
    PerThread {
        /// One byte. `npending` and `max` follow it.
        mutex: u64,
        threads: u64,
        /// In `_PyRuntimeState`. It guards the list of threads.
        head_mutex: u64,
    },
}

impl Layout {
    pub fn of(minor: u8, memory: &Memory, runtime: u64) -> Result<Self, Refusal> {
        let shared = |[initialized, main_interpreter, runtime, eval_breaker, lock, signals_pending]: [u64; 6]| Self {
            minor,
            initialized,
            main_interpreter,
            runtime,
            calls: lock + 16,
            first: lock + 16 + 32 * 16,
            signalling: Signalling::Shared { eval_breaker, lock, signals_pending },
        };
        let (in_interpreter, threads, offset_of_permission) = match minor {
            10 => return Ok(shared([12, 40, 16, 68, 80, 344])),
            11 => return Ok(shared([16, 48, 40, 100, 112, 352])),
            12 => return Ok(shared([16, 48, 96, 368, 408, 2008])),
            13 => (7376, 7344, None),
            14 => (7384, 7344, Some(728)),
            15 => (7376, 7336, Some(856)),
            _ => return Err(Refusal::Unsupported(format!("Python 3.{minor}, which is newer than this memwhy"))),
        };
        if memory.array(runtime)? != *b"xdebugpy" {
            return Err(Refusal::UnknownLayout);
        }
        if memory.word(runtime + FREE_THREADED)? != 0 {
            return Err(Refusal::Unsupported("a free-threaded Python".to_owned()));
        }
        let interpreters = memory.word(runtime + OFFSET_OF_INTERPRETERS)?;
        let main = memory.word(runtime.wrapping_add(interpreters) + 8)?;
        if let Some(offset) = offset_of_permission.filter(|_| main != 0)
            && memory.int(main.wrapping_add(memory.word(runtime + offset)?))? == 0
        {
            return Err(Refusal::Forbidden);
        }
        Ok(Self {
            minor,
            initialized: memory.word(runtime + OFFSET_OF_FINALIZING)?.wrapping_sub(8),
            main_interpreter: interpreters + 8,
            runtime: in_interpreter,
            calls: 56,
            first: 7256,
            signalling: Signalling::PerThread { mutex: 40, threads, head_mutex: interpreters.wrapping_sub(8) },
        })
    }
}
