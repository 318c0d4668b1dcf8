//! Judges growth against the program's own progress, never against the clock.
//!
//! ```text
//! Subject -> Series (size by tick) -> Rise (new heights) -> Trend (shape) -> Decision, with its Reasons
//!            Feeder (code that allocates it) -> Clock (that code's work)
//! ```
//!
//! "Levelled off" needs evidence: the feeding code went on, and the size did not. If that code merely ended, the last
//! thing known is that it grew. Every threshold is in `tuning.rs`.

mod accumulation;
mod appending;
mod bound;
mod cache;
mod case;
mod clock;
mod context;
mod decision;
mod ending;
mod feeder;
mod library_result;
mod pace;
mod passes;
mod past;
mod pool;
mod purpose;
mod readings;
mod reason;
mod repetition;
mod rise;
mod sawtooth;
mod series;
mod severity;
mod subject;
mod trend;
mod tuning;
mod uses;

pub use cache::{has_stopped_gaining, rises_with_its_heap};
pub use context::context_rise;
pub use decision::{Course, Decision, Growing, decide};
pub use feeder::is_in_training_loop;
pub use pool::{PoolRise, decide_arenas, pool_rise};
pub use reason::Reason;
pub use severity::severity;
pub use subject::Subject;
pub use trend::{Trend, least_growth};
