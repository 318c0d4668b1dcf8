//! What the commands other than `report` show, each made from recordings and their reports.

pub mod answers;
pub mod diff;
pub mod environment;
pub mod forecast;
pub mod gauges;
pub mod listing;
pub mod live;
mod pace;
pub mod proof;
pub mod stacks;
pub mod timeline;
pub mod trials;
