//! Allocation tracking: every large block and a fair sample of small ones, each with its age and its site.

mod call_paths;
mod filter;
mod fork;
mod high_water;
mod hooks;
pub mod libraries;
mod native_stack;
mod noting;
mod patch;
mod real;
pub mod sampler;
mod sites;
mod tracker;

pub use filter::may_be_tracked;
pub use hooks::install;
pub use noting::{driver_allocated, driver_freeing, harmlessly, is_tracking, stop, with_tracker};
pub use patch::patch_new_libraries;
pub use real::allocator;
pub use tracker::{Block, Gauge, TRACKER, Tracker, Via};

/// Blocks of this size and above are all tracked.
pub const LARGE: usize = 128 << 10;
