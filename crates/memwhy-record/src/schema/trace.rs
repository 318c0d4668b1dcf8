//! Every allocation of a tensor, in order. Only runs under `memwhy fit` have this.

use prost::{Enumeration, Message};

/// The events since the last such record.
#[derive(Clone, PartialEq, Message)]
pub struct Trace {
    #[prost(message, repeated, tag = "1")]
    pub events: Vec<TraceEvent>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct TraceEvent {
    #[prost(enumeration = "TraceEventKind", tag = "1")]
    pub kind: i32,
    /// Pairs an allocation with its free.
    #[prost(uint64, tag = "2")]
    pub block: u64,
    #[prost(uint32, tag = "3")]
    pub device: u32,
    /// What the program asked for.
    #[prost(uint64, tag = "4")]
    pub requested: u64,
    /// What the allocator counts for it, which may be more.
    #[prost(uint64, tag = "5")]
    pub granted: u64,
    /// All that PyTorch's CUDA allocator then had of the device.
    #[prost(uint64, tag = "6")]
    pub reserved: u64,
    #[prost(uint32, tag = "7")]
    pub site: u32,
    /// A hash of the Python and native stacks that is the same in every run of the program.
    #[prost(fixed64, tag = "8")]
    pub stack: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Enumeration)]
#[repr(i32)]
pub enum TraceEventKind {
    Allocate = 0,
    Free = 1,
    /// A call of `backward()` begins. Its `stack` is zero.
    Backward = 2,
    /// The program calls a module again, from outside any other. Its `stack` tells which.
    Pass = 3,
    /// The program has the allocator give back its free segments.
    EmptyCache = 4,
    /// The steps have begun to repeat, and the program waits to be ended. Its `stack` is that of the step's first event.
    Stop = 5,
}
