//! Tells a signal to the whole process group from one to the supervisor alone.
//!
//! Ctrl-C, `timeout` and schedulers signal the group, the program included; `kill PID` signals only the supervisor.
//! Nothing in a signal says which, so an idle process in the group, with all signals blocked, shows whether it got one too.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use memwhy_system::process;

/// It is this binary under another name, so that `pkill memwhy` passes it by. It has the program's words, so that
/// `pkill -f train.py` does not.
const NAME: &str = "signal-witness";

pub struct Witness(Child);

impl Witness {
    /// It inherits the caller's mask. One that is `apart`, in a group of its own, gets only what is sent to every process.
    pub fn start(words: &[OsString], apart: bool) -> Option<Self> {
        let mut command = Command::new("/proc/self/exe");
        if apart {
            command.process_group(0);
        }
        command.args(words);
        command.arg0(NAME).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).env_remove("LD_PRELOAD");
        command.spawn().ok().map(Self)
    }

    /// A bit for each signal that it has had, starting with signal 1.
    pub fn signals(&self) -> u64 {
        process::status(self.0.id()).map_or(0, |status| status.pending_signals)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// Returns at once unless this process was started as a witness. That one ends with its supervisor.
pub fn serve_if_witness(own_name: Option<&OsStr>) {
    if own_name.is_some_and(|name| name == NAME) {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        std::process::exit(0);
    }
}
