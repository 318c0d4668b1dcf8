//! What the probe needs of the machine and the loader. Nothing here knows of Python's objects or of PyTorch.

pub mod alarm;
pub mod arch;
pub mod checked;
pub mod descriptors;
pub mod fork_gate;
pub mod imports;
pub mod keeper;
pub mod libraries;
pub mod lock;
pub mod own_heap;
pub mod page_watch;
pub mod process_copy;
pub mod real;
pub mod threads;
