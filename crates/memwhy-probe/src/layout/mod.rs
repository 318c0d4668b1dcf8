//! Where other projects keep things in memory, and the checks that prove it before it is relied on.

pub mod cpython;
pub mod glibc;
pub mod numpy;
pub mod pymalloc;
pub mod rtti;
pub mod torch;
