//! The accelerators that a program may use.

pub mod cuda;
