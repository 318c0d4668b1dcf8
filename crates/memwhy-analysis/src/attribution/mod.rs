//! Which holder speaks for which bytes, so that one fault gives one finding.

mod lasting;
mod suspects;
mod unheld;
mod verdict;

pub use lasting::lasted;
pub use suspects::{MODULE, OPTIMIZER, Search, Suspect};
pub use unheld::{Growing, growing_unheld};
pub use verdict::{Found, Verdict};
