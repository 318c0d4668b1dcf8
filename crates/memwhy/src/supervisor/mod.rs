//! Starts the program, watches it from outside, and outlives it.

mod destination;
mod injection;
mod naming;
mod privacy;
mod program;
mod signals;
mod sweeper;

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
pub use destination::Destination;
use memwhy_record::{Body, Clock, Recording, RunEnd, RunStart};
pub use program::{Program, find_python};

use self::signals::Relay;
use self::sweeper::Sweeper;

pub struct Ended {
    /// As a shell would give it.
    pub exit_code: u8,
    pub recording: Option<Recording>,
    pub saved_as: Option<PathBuf>,
    /// What went wrong with the recording.
    pub trouble: Option<String>,
}

pub fn host_name() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_owned()
}

pub fn run(program: &Program, mut destination: Destination, walk_every: Option<f64>) -> Result<Ended> {
    let clock = Clock::starting_now();
    destination.record([Body::RunStart(RunStart {
        memwhy_version: env!("CARGO_PKG_VERSION").to_owned(),
        command: privacy::command(&program.words),
        working_folder: std::env::current_dir().unwrap_or_default().to_string_lossy().into_owned(),
        host_name: host_name(),
        unix_time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64(),
        variables: privacy::variables(std::env::vars_os()),
    })]);
    destination.record([Body::Machine(memwhy_system::machine::describe())]);
    let mut command = program.command();
    if let Some(parts) = destination.parts_folder() {
        let missing = injection::arrange(&mut command, &parts, clock, walk_every).err();
        destination.record(missing.map(Body::BlindSpot));
    }
    let mut sweeper = Sweeper::new(clock);
    let spawned = command.spawn().inspect_err(|_| destination.discard());
    let mut child = spawned
        .with_context(|| format!("cannot start {}; check that it is a program for this machine", program.name()))?;

    let mut relay = Relay::to(child.id());
    let status = loop {
        if let Some(status) = child.try_wait().context("lost track of the program")? {
            break status;
        }
        if sweeper.seconds_until_due() <= 0.0 {
            destination.record(sweeper.sweep(child.id()));
        }
        relay.wait(Duration::from_secs_f64(sweeper.seconds_until_due().max(0.0)));
    };
    let end = RunEnd { time: clock.now(), exit_code: status.code(), signal: status.signal() };
    let exit_code = end.exit_code.or(end.signal.map(|signal| 128 + signal)).unwrap_or(1) as u8;
    destination.record(sweeper.last_words(child.id(), exit_code));
    let notes = destination.parts_folder().map(|parts| injection::notes(&parts)).unwrap_or_default();
    destination.record(notes.into_iter().map(Body::BlindSpot).chain([Body::RunEnd(end)]));
    Ok(destination.finish(exit_code))
}
