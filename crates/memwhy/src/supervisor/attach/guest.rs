//! How far one process of the tree has got with taking the probe in.

use std::io::Read;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use memwhy_attach::{Interpreter, Refusal};
use memwhy_system::process;

use super::landing::Landing;
use super::mirror::open_plain;

/// For a process that is starting, or has a lock each time that it is stopped.
const TIME_TO_BE_FREE: Duration = Duration::from_secs(5);
/// From taking the call to the probe's first record.
const TIME_TO_LOAD: Duration = Duration::from_secs(10);
const LONGEST_NOTICE: u64 = 4096;

enum Stage {
    Invited(Interpreter),
    Offered(Interpreter),
    Entered,
    /// With words that follow "process 42".
    Refused(String),
}

pub struct Guest {
    pid: u32,
    inner_pid: u32,
    stage: Stage,
    /// When it was invited, or last seen with the call still in its queue.
    since: Instant,
}

impl Guest {
    pub fn new(pid: u32, interpreter: Result<Interpreter, String>) -> Self {
        let stage = interpreter.map_or_else(Stage::Refused, Stage::Invited);
        Self { pid, inner_pid: process::inner_pid(pid), stage, since: Instant::now() }
    }

    pub fn has_entered(&self) -> bool {
        matches!(self.stage, Stage::Entered)
    }

    pub fn refusal(&self) -> Option<&str> {
        if let Stage::Refused(why) = &self.stage { Some(why) } else { None }
    }

    /// The text of one of the small files that its probe leaves, among `files`.
    pub fn notice(&self, files: &[PathBuf], extension: &str) -> Option<String> {
        let path = files.iter().find(|path| path.ends_with(format!("{}.{extension}", self.inner_pid)))?;
        let mut bytes = Vec::new();
        open_plain(path).ok()?.take(LONGEST_NOTICE).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// `files` are those in all the landings. A forked worker has its parent's probe, and needs no call.
    pub fn advance(&mut self, landing: &Landing, files: &[PathBuf]) {
        let has_part = files.iter().any(|path| memwhy_record::writer_of(path) == Some(self.inner_pid));
        let refused = self.notice(files, "refused").filter(|why| !why.is_empty());
        self.stage = match std::mem::replace(&mut self.stage, Stage::Entered) {
            _ if has_part => Stage::Entered,
            Stage::Invited(interpreter) => match interpreter.offer(&landing.order()) {
                Ok(()) => Stage::Offered(interpreter),
                Err(Refusal::Busy) if self.since.elapsed() < TIME_TO_BE_FREE => Stage::Invited(interpreter),
                Err(refusal) => Stage::Refused(refusal.to_string()),
            },
            Stage::Offered(_) if let Some(why) = refused => Stage::Refused(why),
            Stage::Offered(interpreter) if interpreter.is_waiting() => {
                self.since = Instant::now();
                Stage::Offered(interpreter)
            }
            Stage::Offered(_) if self.since.elapsed() > TIME_TO_LOAD => Stage::Refused(
                "took memwhy's call and did not load the probe; a sandbox may keep it from its temporary folder"
                    .to_owned(),
            ),
            stage => stage,
        };
    }

    /// Whether it has taken the call, and its probe is about to appear.
    pub fn is_entering(&self) -> bool {
        matches!(&self.stage, Stage::Offered(interpreter) if !interpreter.is_waiting())
    }

    /// Takes back a call that is still waiting, and says why it may have had to.
    pub fn withdraw(&mut self) {
        let why = match &self.stage {
            Stage::Invited(_) => Refusal::Busy.to_string(),
            Stage::Offered(interpreter) if interpreter.is_waiting() => {
                interpreter.withdraw();
                match () {
                    () if process::state(self.pid) == Some('T') => "is stopped; resume it, and attach again",
                    () if interpreter.needs_main_thread() && process::threads(self.pid).len() > 1 => {
                        "ran no Python code in its main thread, the only one that can let memwhy in before Python 3.12; if that \
                         thread only waits for others, start the program with MEMWHY_DIR set"
                    }
                    () => "ran no Python code meanwhile, so it was idle or in one long call; attach while it is at work",
                }
                .to_owned()
            }
            _ => return,
        };
        self.stage = Stage::Refused(why);
    }
}
