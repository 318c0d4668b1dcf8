//! Facts, read from a recording: how the run ended, where it allocated, what holds the memory. Nothing here judges.

mod holders;
mod observed;
pub mod peaks;
mod run;
mod sites;

pub use holders::{Held, HolderTree};
pub use observed::Observed;
pub use run::Run;
