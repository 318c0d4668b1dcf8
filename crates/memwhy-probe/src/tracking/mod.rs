//! Allocation tracking: every large block and a fair sample of small ones, each with its age and its site.

mod block;
pub mod brake;
mod call_paths;
mod filter;
mod gpu_notes;
mod high_water;
mod history;
mod lines;
mod mailbox;
mod marks;
pub mod native_stack;
mod noting;
pub mod opened;
pub mod reads;
pub mod resizes;
pub mod sampler;
mod sites;
pub mod step_history;
mod steps;
pub mod trace;
mod traced_pages;
mod tracker;

pub use block::{Block, LARGE, Operand, Via};
pub use call_paths::InBackward;
pub use filter::may_be_tracked;
pub use gpu_notes::{Pool, Segment};
pub use noting::{
    harmlessly, is_tracking, note_backward, note_line, note_reads, start, stop, track, track_from, untrack,
    with_tracker,
};
pub use sites::UNKNOWN_MODULE;
pub use tracker::{Gauge, TRACKER, Tracker};
