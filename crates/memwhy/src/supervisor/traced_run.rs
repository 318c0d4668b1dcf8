//! One of `fit`'s runs: with a trace, under a ceiling on the host, and only until its steps repeat.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::host_meter::HostMeter;
use super::{Program, Rerun, Stop};

/// A process that touches pages on every core can take a hundred MiB in this time.
const READING_INTERVAL: Duration = Duration::from_millis(10);
/// The other ranks wait for the one that has stopped, and in this time write what they have.
const TIME_FOR_OTHERS: Duration = Duration::from_millis(1200);
const TIME_TO_FINISH_RECORDING: Duration = Duration::from_secs(60);

pub enum Halt {
    Ended,
    Settled,
    AtCeiling,
    Stopped(Stop),
}

impl Rerun {
    /// Also gives the most that the job had of the host's memory.
    pub fn traced(&self, program: &Program, recording: &Path, log: &Path, ceiling: u64) -> Result<(Halt, u64)> {
        let (name, value) = ("MEMWHY_TRACE".to_owned(), "1".to_owned());
        let mut child = self.start(program, [(&name, &value)].into_iter(), recording, log)?;
        let (supervisor, parts) = (child.id(), memwhy_record::parts_folder(recording));
        let (mut meter, mut settled, mut is_at_ceiling) = (HostMeter::default(), None, false);
        let stop = self.wait_every(READING_INTERVAL, &mut child, self.time_limit, || {
            is_at_ceiling = meter.read(supervisor, offer_to_killer) > ceiling;
            let has_stopped = |pid| memwhy_record::stop_notice(&parts, pid).exists();
            settled = settled.or_else(|| meter.pids().any(has_stopped).then(Instant::now));
            let is_done = |since: Instant| since.elapsed() >= TIME_FOR_OTHERS || meter.pids().all(has_stopped);
            is_at_ceiling || settled.is_some_and(is_done)
        });
        // On SIGTERM a trainer would save a checkpoint of these few steps, perhaps over a real one.
        let end_job = |meter: &mut HostMeter| {
            meter.read(supervisor, |_| ());
            meter.pids().for_each(|pid| _ = kill(Pid::from_raw(pid as i32), Signal::SIGKILL));
            false
        };
        let most = meter.most;
        end_job(&mut meter);
        let later =
            self.wait_every(READING_INTERVAL, &mut child, Some(TIME_TO_FINISH_RECORDING), || end_job(&mut meter));
        if later.is_some() {
            let _ = (child.kill(), child.wait());
        }
        let halt = match later.filter(|later| matches!(later, Stop::Interrupted(_))).or(stop) {
            Some(stop @ Stop::Interrupted(_)) => Halt::Stopped(stop),
            _ if is_at_ceiling => Halt::AtCeiling,
            _ if settled.is_some() => Halt::Settled,
            stop => stop.map_or(Halt::Ended, Halt::Stopped),
        };
        Ok((halt, most))
    }
}

/// If the job outruns the readings, the kernel is to kill it rather than a neighbour.
fn offer_to_killer(pid: u32) {
    let _ = std::fs::write(format!("/proc/{pid}/oom_score_adj"), "1000");
}
