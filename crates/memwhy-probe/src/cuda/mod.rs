//! CUDA, seen without linking to it and without ever starting it.

mod census;
mod driver;
mod events;

pub use census::{Reading, read, setup, take_census, watch_for_out_of_memory};
pub use driver::{may_watch, substitute};
pub use events::{Notes, allocator_reported, has_started, most_allocated, note_workspace, reach};
