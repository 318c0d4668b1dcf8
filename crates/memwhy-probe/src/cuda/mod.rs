//! CUDA, seen without linking to it and without ever starting it.

mod census;
mod driver;
mod events;
mod overhead;
mod queries;
mod refusal;

pub use census::{Reading, read, setup, take_census, watch_for_out_of_memory};
pub use driver::{may_watch, substitute};
pub use events::{
    Notes, allocator_reported, begin_child, capturing, has_started, join_late, most_allocated, note_pool_use,
    note_workspace, reach,
};
pub use overhead::measure as measure_overhead;
pub use refusal::unreported_refusal;
