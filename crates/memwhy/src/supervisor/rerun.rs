//! Runs a program under `memwhy run` for a limited time, in a process group of its own so that all of it can be stopped.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use memwhy_system::process;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::{Program, WalkRequest};

const INTERRUPTIONS: [Signal; 4] = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM];
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const TIME_TO_WALK: Duration = Duration::from_secs(5);
const TIME_TO_END: Duration = Duration::from_secs(5);

/// Why a run did not end by itself.
#[derive(Clone, Copy)]
pub enum Stop {
    TimeLimit,
    Interrupted(Signal),
}

pub struct Rerun {
    pub(super) time_limit: Option<Duration>,
    incoming: SignalFd,
}

impl Rerun {
    /// From here on, an interruption waits until a run can be stopped in good order.
    pub fn new(time_limit: Option<Duration>) -> Result<Self> {
        let signals: SigSet = INTERRUPTIONS.into_iter().filter(|&signal| !is_ignored(signal)).collect();
        let incoming = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        signals.thread_block()?;
        Ok(Self { time_limit, incoming })
    }

    pub(super) fn start<'v>(
        &self,
        program: &Program,
        variables: impl Iterator<Item = (&'v String, &'v String)>,
        recording: &Path,
        log: &Path,
    ) -> Result<Child> {
        let output = File::create(log).with_context(|| format!("cannot write {}", log.display()))?;
        let mut command = Command::new(std::env::current_exe().context("cannot find memwhy's own file")?);
        command
            .args(["run", "--quiet", "--unblock-signals"])
            .arg("-o")
            .arg(std::path::absolute(recording)?)
            .arg("--")
            .args(&program.words);
        command.envs(variables).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).process_group(0);
        command.spawn().context("cannot start memwhy run")
    }

    pub fn once<'v>(
        &self,
        program: &Program,
        variables: impl Iterator<Item = (&'v String, &'v String)>,
        recording: &Path,
        log: &Path,
    ) -> Result<Option<Stop>> {
        if let Some(stop) = self.interruption() {
            return Ok(Some(stop));
        }
        let mut child = self.start(program, variables, recording, log)?;
        let Some(mut stop) = self.wait(&mut child, self.time_limit, || false) else { return Ok(None) };
        // The last walk may be old, and a program that is ended by a signal takes none.
        if let (Stop::TimeLimit, Ok(mut request)) = (stop, WalkRequest::send(recording)) {
            match self.wait(&mut child, Some(TIME_TO_WALK), || request.is_answered()) {
                Some(later) => stop = later,
                None => return Ok(None),
            }
        }
        Ok(Some(self.end(&mut child).unwrap_or(stop)))
    }

    fn wait(&self, child: &mut Child, longest: Option<Duration>, enough: impl FnMut() -> bool) -> Option<Stop> {
        self.wait_every(POLL_INTERVAL, child, longest, enough)
    }

    /// `None` if the child ended. `enough` is asked at each interval, and cuts the time short.
    pub(super) fn wait_every(
        &self,
        interval: Duration,
        child: &mut Child,
        longest: Option<Duration>,
        mut enough: impl FnMut() -> bool,
    ) -> Option<Stop> {
        let began = Instant::now();
        while let Ok(None) = child.try_wait() {
            if longest.is_some_and(|longest| began.elapsed() >= longest) || enough() {
                return Some(Stop::TimeLimit);
            }
            let _ = poll(&mut [PollFd::new(self.incoming.as_fd(), PollFlags::POLLIN)], interval.as_millis() as u8);
            if let Some(stop) = self.interruption() {
                return Some(stop);
            }
        }
        None
    }

    fn interruption(&self) -> Option<Stop> {
        let info = self.incoming.read_signal().ok()??;
        Signal::try_from(info.ssi_signo as i32).ok().map(Stop::Interrupted)
    }

    /// Asks the job to end and kills what stays, which would take memory from the next run. Gives any interruption.
    fn end(&self, child: &mut Child) -> Option<Stop> {
        let (supervisor, pid_of) = (child.id(), |pid: u32| Pid::from_raw(pid as i32));
        let job = process::tree(&[supervisor]);
        let _ = killpg(pid_of(supervisor), Signal::SIGTERM);
        let stop = self.wait(child, Some(TIME_TO_END), || false);
        // The supervisor is spared, to finish the recording.
        for pid in process::tree(&job).into_iter().filter(|&pid| pid != supervisor && process::status(pid).is_some()) {
            let _ = kill(pid_of(pid), Signal::SIGKILL);
        }
        if self.wait(child, Some(TIME_TO_END), || false).is_some() {
            let _ = (child.kill(), child.wait());
        }
        stop.filter(|stop| matches!(stop, Stop::Interrupted(_)))
    }
}

/// As under `nohup`. A signal that is blocked would be delivered all the same.
fn is_ignored(signal: Signal) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal as i32 - 1) & 1 == 1)
}
