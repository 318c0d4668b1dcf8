//! The part of memwhy that lives inside the observed Python process.
//!
//! It runs none of the user's code, never collects garbage, never imports torch and never starts CUDA. A layer that
//! fails its check turns itself off and leaves a `BlindSpot` in the recording. `docs/probe.md` has the layers, the
//! threads and the locks.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("the probe supports Linux on x86-64 only");

// Each layer uses only those above it.
mod platform;

mod layout;

mod tracking;

mod devices;

mod hooks;

mod look;

mod observer;

mod api;
