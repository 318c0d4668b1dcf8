//! The one way to run the user's command again: under `memwhy run`, in a sandbox, for a limited time.

mod assignments;
mod dropped;
mod host_meter;
mod one_rank;
mod saves;
mod traced;
mod trackers;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use memwhy_sandbox::{Changes, Job, Method, Sandbox};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

pub use self::assignments::{Assignment, changed_files};
pub use self::dropped::Dropped;
use self::saves::Saves;
pub use self::traced::{Halt, Tracing};
use super::{Program, WalkRequest};

const INTERRUPTIONS: [Signal; 4] = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM];
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const TIME_TO_WALK: Duration = Duration::from_secs(5);
const TIME_TO_FINISH_RECORDING: Duration = Duration::from_secs(60);
const METHOD_VARIABLE: &str = "MEMWHY_SANDBOX";
/// Root's overlays are fastest. An ordinary user's cannot do all that a program may ask, so they come last.
const METHODS: [(&str, Method); 3] =
    [("overlay", Method::Overlay), ("redirect", Method::Redirect), ("overlay", Method::RootlessOverlay)];

/// Why a run did not end by itself.
#[derive(Clone, Copy)]
pub enum Stop {
    TimeLimit,
    Interrupted(Signal),
}

/// How one run differs from the command as it is.
#[derive(Default)]
pub struct Variation {
    pub variables: Vec<(OsString, OsString)>,
    pub assignments: Vec<Assignment>,
    /// Or else its stderr goes into the file of its stdout.
    pub has_own_stderr: bool,
}

/// Its files last until the `Rerun` is dropped.
pub struct Run {
    pub recording: PathBuf,
    pub stdout: PathBuf,
    pub stderr: PathBuf,
    /// `None` for as long as it runs.
    changes: Option<Changes>,
    supervisor: u32,
    /// memwhy's own changes to config files are none of the program's.
    replaced: Vec<PathBuf>,
}

impl Run {
    pub fn changes(&self) -> Changes {
        self.changes.clone().unwrap_or_default()
    }
}

pub struct Rerun {
    pub time_limit: Option<Duration>,
    /// A traced run is then one rank of so many.
    pub ranks: Option<u32>,
    /// For every run that follows.
    pub assignments: Vec<Assignment>,
    pub dropped: Dropped,
    sandbox: Sandbox,
    incoming: SignalFd,
    runs: usize,
}

impl Rerun {
    /// From here on, an interruption waits until a run can be stopped in good order.
    pub fn new(time_limit: Option<Duration>, is_in_place: bool) -> Result<Self> {
        let signals: SigSet = INTERRUPTIONS.into_iter().filter(|&signal| !is_ignored(signal)).collect();
        let incoming = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        signals.thread_block()?;
        let sandbox = match Sandbox::new(&if is_in_place { vec![Method::InPlace] } else { allowed_methods()? })? {
            Ok(sandbox) => sandbox,
            Err(why) => bail!(
                "the command was not run, since its writes cannot be kept from your files here ({why}); if it may \
                 change them in every run, pass --in-place"
            ),
        };
        Ok(Self {
            time_limit,
            ranks: None,
            assignments: Vec::new(),
            dropped: Dropped::default(),
            sandbox,
            incoming,
            runs: 0,
        })
    }

    pub fn is_in_place(&self) -> bool {
        self.sandbox.method() == Method::InPlace
    }

    /// For memwhy's own files. The runs can write here too.
    pub fn folder(&self) -> PathBuf {
        self.sandbox.shared_folder()
    }

    /// Frees the disk of what the last run wrote, which only a comparison needs.
    pub fn discard_writes(&self) {
        self.sandbox.discard_last_run();
    }

    pub fn once(&mut self, program: &Program, variation: Variation) -> Result<(Run, Option<Stop>)> {
        let mut run = self.start(program, variation)?;
        let mut stop = self.wait(&mut run, POLL_INTERVAL, self.time_limit, || false)?;
        // The last walk may be old, and a program that is killed takes none.
        if let Some(Stop::TimeLimit) = stop
            && let Ok(mut request) = WalkRequest::send(&run.recording)
        {
            stop = self.wait(&mut run, POLL_INTERVAL, Some(TIME_TO_WALK), || request.is_answered())?;
        }
        let interruption = self.end(&mut run, false)?;
        Ok((run, interruption.or(stop)))
    }

    fn start(&mut self, program: &Program, variation: Variation) -> Result<Run> {
        self.runs += 1;
        let file = |end: &str| self.folder().join(format!("run-{}.{end}", self.runs));
        let (recording, stdout) = (file("memwhy"), file("log"));
        let stderr = if variation.has_own_stderr { file("err") } else { stdout.clone() };
        let memwhy = super::installation::own_executable().context("cannot find memwhy's own file")?;
        let own_words =
            [memwhy.into(), "run".into(), "--quiet".into(), "-o".into(), recording.clone().into(), "--".into()];
        let varied = variation.variables.into_iter().map(|(name, value)| (name, Some(value)));
        let replaced = changed_files(self.assignments.iter().chain(&variation.assignments))?;
        let supervisor = self.sandbox.start(Job {
            replaced: replaced.iter().map(|(path, text)| (path.into(), text.clone())).collect(),
            words: own_words.into_iter().chain(program.words.iter().cloned()).collect(),
            variables: trackers::switches(&file("mlflow")).into_iter().chain(varied).collect(),
            stdout: stdout.clone().into(),
            stderr: stderr.clone().into(),
        })?;
        Ok(Run { recording, stdout, stderr, changes: None, supervisor, replaced: replaced.into_keys().collect() })
    }

    /// `None` if the run ended. `enough` is asked at each interval, and cuts the time short.
    fn wait(
        &mut self,
        run: &mut Run,
        interval: Duration,
        longest: Option<Duration>,
        mut enough: impl FnMut() -> bool,
    ) -> Result<Option<Stop>> {
        let began = Instant::now();
        while run.changes.is_none() {
            if let Some(stop) = self.interruption() {
                return Ok(Some(stop));
            }
            if longest.is_some_and(|longest| began.elapsed() >= longest) || enough() {
                return Ok(Some(Stop::TimeLimit));
            }
            run.changes = self.sandbox.wait(interval)?;
            if let Some(changes) = &mut run.changes {
                changes.written.retain(|change| !run.replaced.contains(&change.path));
                self.dropped.add(changes);
            }
        }
        Ok(None)
    }

    fn interruption(&self) -> Option<Stop> {
        let info = self.incoming.read_signal().ok()??;
        Signal::try_from(info.ssi_signo as i32).ok().map(Stop::Interrupted)
    }

    /// With SIGKILL, since SIGTERM is what makes a pre-emptible job save. Gives any interruption that comes meanwhile.
    fn end(&mut self, run: &mut Run, is_urgent: bool) -> Result<Option<Stop>> {
        let (guardian, supervisor) = (self.sandbox.guardian(), run.supervisor);
        let is_interruption = |stop: &Stop| matches!(stop, Stop::Interrupted(_));
        let mut interruption = None;
        if self.is_in_place() && !is_urgent {
            let mut saves = Saves::new(supervisor, self.folder());
            interruption = self.wait(run, POLL_INTERVAL, Some(saves::LONGEST), || saves.pause_if_none())?;
        }
        // The supervisor is spared at first, to finish the recording.
        for (spared, longest) in [(Some(supervisor), TIME_TO_FINISH_RECORDING), (None, TIME_TO_WALK)] {
            let later = self.wait(run, POLL_INTERVAL, Some(longest), || {
                memwhy_sandbox::kill_all(guardian, spared);
                false
            })?;
            interruption = interruption.filter(is_interruption).or(later.filter(is_interruption));
        }
        Ok(interruption)
    }
}

fn allowed_methods() -> Result<Vec<Method>> {
    let chosen = std::env::var_os(METHOD_VARIABLE).filter(|name| !name.is_empty());
    let allowed = METHODS.iter().filter(|(name, _)| chosen.as_ref().is_none_or(|chosen| chosen == name));
    let methods: Vec<Method> = allowed.map(|&(_, method)| method).collect();
    anyhow::ensure!(!methods.is_empty(), "{METHOD_VARIABLE} must be `overlay` or `redirect`, or not be set");
    Ok(methods)
}

/// As under `nohup`. A signal that is blocked would be delivered all the same.
fn is_ignored(signal: Signal) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal as i32 - 1) & 1 == 1)
}
