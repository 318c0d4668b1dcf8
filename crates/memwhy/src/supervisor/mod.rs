//! Starts the program, watches it from outside, and outlives it.

mod backup;
mod claim;
mod destination;
mod host_meter;
mod injection;
mod lookout;
mod naming;
mod privacy;
mod program;
mod rerun;
mod signals;
mod sources;
mod survivors;
mod sweeper;
mod traced_run;
mod walk_request;

use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
pub use destination::{Destination, Ended};
use memwhy_analysis::{Acceptance, Thresholds};
use memwhy_record::{Body, Clock, RunEnd, RunStart};
use nix::sys::signal::Signal;
use nix::time::{ClockId, clock_gettime};
pub use program::{Program, find_python};
pub use rerun::{Rerun, Stop};
pub use signals::serve_if_witness;
pub use traced_run::Halt;
pub use walk_request::WalkRequest;

use self::lookout::Lookout;
use self::signals::Relay;
use self::sweeper::Sweeper;
use crate::progress;
use crate::render::{self, Stream};

/// Those of the calling thread. Unlike the clock's, they say what a reading costs on a busy machine too.
pub fn cpu_seconds() -> f64 {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map_or(0.0, |time| Duration::from(time).as_secs_f64())
}

pub fn host_name() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_owned()
}

/// With `warn_at`, it speaks on stderr: an early warning, and progress at the end.
pub fn run(
    program: &Program,
    mut destination: Destination,
    walk_every: Option<f64>,
    warn_at: Option<(Thresholds, Vec<Acceptance>)>,
) -> Result<Ended> {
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
        let missing = injection::arrange(&mut command, &parts, destination.backup_parts(), clock, walk_every).err();
        destination.record(missing.map(Body::BlindSpot));
    }
    let mut sweeper = Sweeper::new(clock);
    signals::keep_exit_code(&mut command);
    let spawned = command.spawn().inspect_err(|_| destination.discard());
    let mut child = spawned
        .with_context(|| format!("cannot start {}; check that it is a program for this machine", program.name()))?;
    let mut relay = Relay::to(child.id(), &program.words);
    destination.forget_what_it_replaced();

    let mut lookout = destination
        .backup_parts()
        .or(destination.parts_folder())
        .zip(warn_at.clone())
        .map(|(parts, (thresholds, accepted))| Lookout::new(parts, thresholds, accepted));
    let status = loop {
        if let Some(status) = child.try_wait().context("lost track of the program")? {
            break status;
        }
        if sweeper.seconds_until_due() <= 0.0 {
            let (mut bodies, sweep) = sweeper.sweep(child.id(), || relay.has_news());
            if let Some(forecast) = lookout.as_mut().and_then(|lookout| lookout.consider(&sweep)) {
                let text = render::warning(&forecast, destination.name(), Stream::Err.width());
                // A stderr that nobody reads must not hold up the signals.
                progress::in_background(move || _ = Stream::Err.print(&text));
            }
            destination.keep_sources(sweep.time);
            bodies.push(Body::Sweep(sweep));
            destination.record(bodies);
        }
        relay.wait(Duration::from_secs_f64(sweeper.seconds_until_due().max(0.0)));
    };
    drop(relay);
    let (kills_uncounted, signal) = (!sweeper.counts_kills(), status.signal());
    let end = RunEnd { time: clock.now(), exit_code: status.code(), signal, kills_uncounted };
    let exit_code = end.exit_code.or(end.signal.map(|signal| 128 + signal)).unwrap_or(1) as u8;
    destination.record(sweeper.last_words(child.id(), exit_code));
    let mut notes = injection::notes(destination.parts_folder().into_iter().chain(destination.backup_parts()));
    // The workers of a program that failed are left behind too, and are no part of its work.
    notes.extend(
        destination.parts_folder().filter(|_| status.success()).iter().flat_map(|it| survivors::blind_spots(it)),
    );
    destination.record(notes.into_iter().map(Body::BlindSpot).chain([Body::RunEnd(end)]));
    if warn_at.is_some() {
        progress::begin("memwhy is finishing the recording", progress::PATIENCE);
    }
    Ok(destination.finish(exit_code, signal == Some(Signal::SIGINT as i32)))
}

/// A shell ends its loop or script only if the command that it was waiting for died of the Ctrl-C.
pub fn die_of_interrupt() {
    signals::suffer(Signal::SIGINT);
}
