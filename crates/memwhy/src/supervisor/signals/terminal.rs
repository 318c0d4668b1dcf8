//! Lends the terminal to a program that makes a process group of its own, as `timeout` and `os.setpgrp()` do.
//!
//! Started by a shell, such a program would have led its group already and kept the terminal. Here the supervisor leads it.

use std::fs::File;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpgrp, getpid, getsid, tcgetpgrp, tcsetpgrp};

/// `None` unless the supervisor is what a shell started as a job.
pub fn of_own_job() -> Option<Terminal> {
    (getpgrp() == getpid()).then(|| File::open("/dev/tty").ok().map(|file| Terminal { file, lent_to: None }))?
}

/// SIGTTOU must be blocked for as long as this exists.
pub struct Terminal {
    file: File,
    lent_to: Option<Pid>,
}

impl Terminal {
    /// Does so again each time that the shell brings the job to the foreground.
    pub fn lend(&mut self, group: Pid) {
        let can_lend = tcgetpgrp(&self.file) == Ok(getpgrp()) && getsid(Some(group)) == getsid(None);
        if can_lend && tcsetpgrp(&self.file, group).is_ok() {
            self.lent_to = Some(group);
            // Whoever in the group has tried to read it has been stopped.
            let _ = killpg(group, Signal::SIGCONT);
        }
    }

    pub fn is_lent(&self) -> bool {
        self.lent_to.is_some() && tcgetpgrp(&self.file).ok() == self.lent_to
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.is_lent().then(|| tcsetpgrp(&self.file, getpgrp()));
    }
}
