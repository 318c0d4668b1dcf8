//! Facts, read from a recording: how the run ended, where it allocated, what holds the memory, how far it got.
//! Nothing here judges growth.

mod exhaustion;
mod holders;
mod loaders;
mod observed;
pub mod peaks;
mod progress;
mod ranks;
mod run;
mod sites;
mod source;

pub use exhaustion::ran_out_of_memory;
pub use holders::{Held, HolderTree, MODULE, OPTIMIZER, PARAMETER};
pub use loaders::Loader;
pub use observed::Observed;
pub use progress::{ANY_WORK, Counter, PathWork};
pub use run::Run;
pub use sites::Level;
pub use source::{Line, Mentioned, mentions_of};
