//! The analysis, tested without running a program. It is one binary, so that it links once.

mod comparisons;
mod damage;
mod fixtures;
mod gpu_rules;
mod snapshots;
