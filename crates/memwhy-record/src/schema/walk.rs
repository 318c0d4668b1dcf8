//! What became of the heap walks that a probe meant to take. One that ends well also leaves a [`super::Look`].

use prost::{Enumeration, Message};

#[derive(Clone, Copy, PartialEq, Message)]
pub struct WalkEvent {
    #[prost(double, tag = "1")]
    pub time: f64,
    #[prost(enumeration = "WalkStage", tag = "2")]
    pub stage: i32,
    /// How much more memory the process could take before the walk.
    #[prost(uint64, tag = "3")]
    pub headroom: u64,
}

/// All but the first say why the walk was skipped or given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Enumeration)]
#[repr(i32)]
pub enum WalkStage {
    Began = 0,
    TooLittleMemory = 1,
    /// The kernel refused the probe a mapping.
    MemoryRefused = 2,
    /// The program was waiting for the memory that the walk had.
    ProgramWaited = 3,
    /// There was room for one walk at a time, and other processes had it.
    NoTurn = 4,
    /// A thread of the program had waited for as long as `--max-pause` allows.
    PausedTooLong = 5,
}
