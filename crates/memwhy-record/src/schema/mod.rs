//! The Protocol Buffers messages. Sizes are bytes; times are seconds since the run began.

mod config;
mod environment;
mod gpu;
mod inside;
mod look;
mod model;
mod outline;
mod outside;
mod progress;
mod step;
mod trace;
mod walk;

pub use config::*;
pub use environment::*;
pub use gpu::*;
pub use inside::*;
pub use look::*;
pub use model::*;
pub use outline::*;
pub use outside::*;
pub use progress::*;
use prost::{Message, Oneof};
pub use step::*;
pub use trace::*;
pub use walk::*;

#[derive(Clone, PartialEq, Message)]
pub struct Record {
    /// Who wrote this: [`crate::SUPERVISOR_STREAM`] or one probe.
    #[prost(uint64, tag = "1")]
    pub stream: u64,
    /// `None` for a kind of record that a later release added.
    #[prost(
        oneof = "Body",
        tags = "2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 30, 31, 32"
    )]
    pub body: Option<Body>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Body {
    #[prost(message, tag = "2")]
    RunStart(RunStart),
    #[prost(message, tag = "3")]
    RunEnd(RunEnd),
    #[prost(message, tag = "4")]
    ProcessSeen(ProcessSeen),
    #[prost(message, tag = "5")]
    Sweep(Sweep),
    #[prost(message, tag = "6")]
    OutsideLook(OutsideLook),
    #[prost(message, tag = "7")]
    OutOfMemoryKill(OutOfMemoryKill),
    #[prost(message, tag = "8")]
    BlindSpot(BlindSpot),
    #[prost(message, tag = "9")]
    ProbeStart(ProbeStart),
    #[prost(message, tag = "10")]
    Site(Site),
    #[prost(message, tag = "11")]
    Tick(Tick),
    #[prost(message, tag = "12")]
    Look(Look),
    #[prost(message, tag = "13")]
    Peak(Peak),
    #[prost(message, tag = "14")]
    FailedAllocation(FailedAllocation),
    #[prost(message, tag = "15")]
    Milestone(Milestone),
    #[prost(message, tag = "16")]
    CudaSetup(CudaSetup),
    #[prost(message, tag = "17")]
    Machine(Machine),
    #[prost(message, tag = "18")]
    Software(Software),
    #[prost(message, tag = "19")]
    Mark(Mark),
    #[prost(message, tag = "20")]
    CallPath(CallPath),
    #[prost(message, tag = "21")]
    Outline(Outline),
    #[prost(message, tag = "22")]
    WalkEvent(WalkEvent),
    #[prost(message, tag = "23")]
    ModelCensus(ModelCensus),
    #[prost(message, tag = "24")]
    Trace(Trace),
    #[prost(message, tag = "25")]
    SharedMemoryFailure(SharedMemoryFailure),
    #[prost(message, tag = "31")]
    Distribution(Distribution),
    #[prost(message, tag = "30")]
    LastSample(LastSample),
    #[prost(message, tag = "32")]
    ConfigFile(ConfigFile),
}

/// Where memory lives. In records it is a number: 0 for the host, N + 1 for `cuda:N`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Device(pub u32);

impl Device {
    pub const HOST: Self = Self(0);

    pub fn cuda(index: u8) -> Self {
        Self(u32::from(index) + 1)
    }
}

impl std::fmt::Display for Device {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.0 {
            0 => out.write_str("host"),
            number => write!(out, "cuda:{}", number - 1),
        }
    }
}

/// Something that memwhy could not observe, and why.
#[derive(Clone, PartialEq, Message)]
pub struct BlindSpot {
    #[prost(string, tag = "1")]
    pub what: String,
    #[prost(string, tag = "2")]
    pub why: String,
}
