//! The calls on signals that have no safe form: real-time signals have no name, and a disposition is the whole process's.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::libc;
use nix::sys::signal::{SigHandler, SigSet, Signal, raise, signal};

/// A negative `target` is a process group.
pub fn send(target: i32, number: i32) {
    // SAFETY: the call takes two numbers and touches no memory.
    unsafe { libc::kill(target, number) };
}

/// Says whether it was ignored.
fn restore_default(which: Signal) -> bool {
    // SAFETY: no handler is installed, and the old one is only compared.
    matches!(unsafe { signal(which, SigHandler::SigDfl) }, Ok(SigHandler::SigIgn))
}

/// The kernel drops the exit codes of a process's children if it ignores SIGCHLD. The program still inherits that.
pub fn keep_exit_code(command: &mut Command) {
    if restore_default(Signal::SIGCHLD) {
        // SAFETY: `signal` may be called between `fork` and `exec`.
        unsafe { command.pre_exec(|| Ok(signal(Signal::SIGCHLD, SigHandler::SigIgn).map(drop)?)) };
    }
}

/// Lets a signal do to this process what it does by default. After one that stops it, this returns when it is continued.
pub fn suffer(which: Signal) {
    restore_default(which);
    let _ = raise(which);
    let _ = SigSet::from(which).thread_unblock();
    let _ = SigSet::from(which).thread_block();
}
