//! Lets each signal reach the program exactly once, while the supervisor carries on.

use std::os::fd::AsFd;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use memwhy_system::process;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

const RELAYED: [Signal; 6] =
    [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGUSR1, Signal::SIGUSR2];
/// How long a signal that is sent to many processes may take to reach them all.
const SPREAD_TIME: Duration = Duration::from_millis(20);

pub struct Relay {
    program: Pid,
    incoming: Option<SignalFd>,
    /// Ctrl-C, `timeout` and schedulers signal the whole group, the program included; `kill PID` signals only the
    /// supervisor. Nothing in a signal says which, so an idle process in the group, with these signals blocked, shows
    /// whether it got one too.
    witness: Option<Child>,
}

fn start_witness() -> Option<Child> {
    Command::new("cat")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .env_remove("LD_PRELOAD")
        .spawn()
        .ok()
}

impl Relay {
    /// Call this after starting the program, which must not inherit the mask.
    pub fn to(program: u32) -> Self {
        // SIGXFSZ is what a limit on file size would kill the supervisor with.
        let signals: SigSet = RELAYED.into_iter().chain([Signal::SIGCHLD, Signal::SIGXFSZ]).collect();
        let incoming = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
            .ok()
            .filter(|_| signals.thread_block().is_ok());
        Self { program: Pid::from_raw(program as i32), incoming, witness: start_witness() }
    }

    /// Whether [`Self::wait`] has something to do.
    pub fn has_news(&self) -> bool {
        let is_ready = |incoming: &SignalFd| {
            poll(&mut [PollFd::new(incoming.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
        };
        self.incoming.as_ref().is_some_and(is_ready)
    }

    /// Returns early if the program ends or a signal comes.
    pub fn wait(&mut self, longest: Duration) {
        let Some(incoming) = &self.incoming else { return std::thread::sleep(longest.min(SPREAD_TIME)) };
        let timeout = PollTimeout::try_from(longest + Duration::from_millis(1)).unwrap_or(PollTimeout::MAX);
        let _ = poll(&mut [PollFd::new(incoming.as_fd(), PollFlags::POLLIN)], timeout);
        let take_all = || {
            std::iter::from_fn(|| incoming.read_signal().ok().flatten())
                .filter_map(|info| Signal::try_from(info.ssi_signo as i32).ok())
        };
        let mut received: Vec<Signal> = take_all().filter(|signal| RELAYED.contains(signal)).collect();
        if received.is_empty() {
            return;
        }
        std::thread::sleep(SPREAD_TIME);
        let witnessed = self
            .witness
            .as_ref()
            .and_then(|witness| process::status(witness.id()))
            .map_or(0, |status| status.pending_signals);
        received.extend(take_all().filter(|signal| RELAYED.contains(signal)));
        for signal in
            RELAYED.into_iter().filter(|signal| received.contains(signal) && witnessed >> (*signal as i32 - 1) & 1 == 0)
        {
            let _ = kill(self.program, signal);
        }
        if witnessed != 0 {
            self.dismiss_witness();
            self.witness = start_witness();
        }
    }

    fn dismiss_witness(&mut self) {
        let _ = self.witness.take().map(|mut witness| (witness.kill(), witness.wait()));
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.dismiss_witness();
    }
}
