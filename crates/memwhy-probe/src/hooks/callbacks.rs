//! What a few hooks have others do. Those depend on the hooks, so their functions are left here at start-up.

use std::sync::OnceLock;

use pyo3::Python;

use crate::tracking::harmlessly;

pub struct Callbacks {
    /// With the exit code.
    pub before_sudden_exit: fn(i32),
    /// With the user's id.
    pub before_changing_user: fn(u32),
    pub on_out_of_memory: fn(Python),
    /// Libraries may have been loaded, and are about to be called.
    pub on_new_libraries: fn(),
}

pub static CALLBACKS: OnceLock<Callbacks> = OnceLock::new();

pub(super) fn call(choose: impl FnOnce(&Callbacks)) {
    harmlessly(|| CALLBACKS.get().map(choose));
}
