//! From a copied heap to a small tree of holders. Runs after the program has resumed.

mod attached;
mod ranking;
mod roles;
mod sharing;
mod spelling;
mod subject;
mod summary;

pub use attached::attach_native_blocks;
pub use roles::{ModuleNames, assign_roles};
pub use subject::{paths_to_subject, size_of_subject};
pub use summary::{Detail, summarize};
