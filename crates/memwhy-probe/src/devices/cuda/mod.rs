//! CUDA, seen without linking to it and without ever starting it.

pub mod allocator;
pub mod events;
pub mod nccl;
mod nvml;
pub mod overflow;
mod overhead;
mod queries;
mod reading;
mod refusal;
pub mod segments;
pub mod stages;
mod streams;

pub use overhead::measure as measure_overhead;
pub use queries::{Function, connect};
pub use reading::{Reading, cards, prepare, read, setup};
pub use refusal::unreported_refusal;
