//! How far the program has got, measured without a clock and without markers in its code.

use prost::Message;

use super::Frame;

/// A way through the user's own code. A model's call counts as one step of it, however deep it goes.
#[derive(Clone, PartialEq, Message)]
pub struct CallPath {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    /// Innermost first. Where a library calls the user's code, that library's frame is here too.
    #[prost(message, repeated, tag = "2")]
    pub frames: Vec<Frame>,
}

/// What has been done on one call path since the process began. Being totals, these survive thinning.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Work {
    #[prost(uint32, tag = "1")]
    pub path: u32,
    /// Bytes, on all devices.
    #[prost(uint64, tag = "2")]
    pub allocated: u64,
    /// How often a thread came to it from another path. Only tracked allocations and `backward()` are noticed, so the
    /// code ran at least this often.
    #[prost(uint64, tag = "3")]
    pub visits: u64,
    #[prost(uint64, tag = "4")]
    pub backward_calls: u64,
    /// The part of `allocated` that was freed while some `backward()` ran, as the activations of a training step are.
    #[prost(uint64, tag = "5")]
    pub freed_in_backward: u64,
}

/// The `for` loops that one of the user's functions was in during a heap walk.
#[derive(Clone, PartialEq, Message)]
pub struct RunningLoops {
    #[prost(message, optional, tag = "1")]
    pub frame: Option<Frame>,
    /// One for each iterator on the frame's stack, outermost first. Any beyond its `for` statements are not loops.
    #[prost(message, repeated, tag = "2")]
    pub positions: Vec<Position>,
}

/// How far an iterator has got. All is zero or absent for one that cannot be read.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Position {
    /// Items taken from, and left in, the sequence behind it. For a DataLoader these are samples.
    #[prost(uint64, tag = "1")]
    pub taken: u64,
    #[prost(uint64, optional, tag = "2")]
    pub left: Option<u64>,
    /// How often the loop's body has begun.
    #[prost(uint64, optional, tag = "3")]
    pub iterations: Option<u64>,
}

/// An object's attribute that tells how much it has or may have: a container's length, or a limit.
#[derive(Clone, PartialEq, Message)]
pub struct Count {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint64, tag = "2")]
    pub value: u64,
}
