//! What the whole of a step needs, from the one run that died in it, and what would make it fit.
//!
//! Each module uses only those before it: `forest`, `setup`, `sharding`, `optimizers`, `room`, `budget`, `activations`,
//! `attention`, `logits`, `fixed`, `estimate`, `wording`, `changes`, `advice`, `remedies`, `model`.

mod activations;
mod advice;
mod attention;
mod budget;
mod changes;
mod estimate;
mod fit_command;
mod fixed;
mod forest;
mod logits;
mod model;
mod optimizers;
mod remedies;
mod room;
mod settings;
mod setup;
mod sharding;
mod wording;

pub use estimate::Step;
pub use model::TracedModel;
pub use room::Room;
