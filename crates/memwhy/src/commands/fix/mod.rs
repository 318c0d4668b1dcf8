mod files;
mod plan;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use memwhy_analysis::proof;
use memwhy_analysis::trials::{Ending, Trial};
use memwhy_record::Recording;
use memwhy_record::source::PATCHED_VARIABLE;
use memwhy_report::Report;

use self::plan::Plan;
use super::{ThresholdFlags, last_lines, read_recording, seconds, tell};
use crate::progress;
use crate::render::fix::{Answer, Measured};
use crate::render::{self, Stream};
use crate::supervisor::{Program, Rerun, Stop};

/// Make a patch for each finding that has a safe one, and prove it by a second run
#[derive(clap::Args)]
#[command(override_usage = "memwhy fix [OPTIONS] (SCRIPT | -m MODULE | -- COMMAND) [ARG...]", after_help = EXAMPLES)]
pub struct Arguments {
    /// Write the patch to your files, if the second run proves it
    #[arg(long)]
    apply: bool,
    /// Stop each run after this long; 0 for no limit
    #[arg(short, long, visible_alias = "timeout", value_name = "SECONDS", default_value_t = 300.0, value_parser = seconds)]
    time_limit: f64,
    /// The Python for SCRIPT or MODULE, as for `run`
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    thresholds: ThresholdFlags,
}

const EXAMPLES: &str = "\
The program runs twice, with no input and its output hidden. The patch goes to stdout.

Examples:
  memwhy fix train.py > leak.patch        then `git apply leak.patch`
  memwhy fix --apply train.py --epochs 1
  memwhy fix -t 60 -- torchrun train.py   a minute of each run";

/// A problem is left: it has no patch, or the patch was not proved.
const NOT_CURED: u8 = 1;

struct Runner {
    rerun: Rerun,
    program: Program,
    folder: tempfile::TempDir,
    thresholds: memwhy_analysis::Thresholds,
}

struct Ran {
    recording: Recording,
    report: Report,
    trial: Trial,
    log: PathBuf,
}

impl Runner {
    /// The error is the exit code after an interruption.
    fn once(&self, number: usize, patched: Option<&Path>) -> Result<Result<Ran, u8>> {
        let title = format!("run {number} of 2, {}", if patched.is_some() { "with the patch" } else { "as it is" });
        let [file, log] = ["memwhy", "log"].map(|end| self.folder.path().join(format!("run-{number}.{end}")));
        let variable = patched.map(|folder| (PATCHED_VARIABLE.to_owned(), folder.to_string_lossy().into_owned()));
        progress::begin(&title, Duration::ZERO);
        let stop = self.rerun.once(&self.program, variable.iter().map(|(name, value)| (name, value)), &file, &log)?;
        if let Some(Stop::Interrupted(signal)) = stop {
            tell("Interrupted. No file was changed.\n");
            return Ok(Err(128 + signal as u8));
        }
        let recording = read_recording(&file).with_context(|| {
            format!("run {number} left no recording: {}", last_lines(&log).pop().unwrap_or_default())
        })?;
        let report = memwhy_analysis::analyse(std::slice::from_ref(&recording), self.thresholds);
        let trial = Trial::new(None, &recording, &report, stop.is_some());
        tell(&render::trials::step(&title, &trial, Stream::Err.width()));
        if trial.ending == Ending::Failed {
            tell(&render::trials::last_words(&last_lines(&log)));
        }
        Ok(Ok(Ran { recording, report, trial, log }))
    }
}

pub fn main(arguments: Arguments, words: Vec<OsString>) -> Result<u8> {
    ensure!(
        !words.is_empty(),
        "nothing to run; give a script, `-m MODULE` or `-- COMMAND`, as in `memwhy fix train.py`"
    );
    ensure!(words[0] != "-", "a script on stdin cannot be patched; save it to a file");
    ensure!(
        !words[0].to_string_lossy().ends_with(".memwhy"),
        "`fix` takes the command to run, not a recording, as in `memwhy fix train.py`"
    );
    let time_limit = Duration::try_from_secs_f64(arguments.time_limit).ok().filter(|limit| !limit.is_zero());
    let runner = Runner {
        program: Program::from_words(words, arguments.python.as_deref())?,
        folder: tempfile::tempdir().context("cannot make a temporary folder; set TMPDIR")?,
        rerun: Rerun::new(time_limit)?,
        thresholds: arguments.thresholds.thresholds(),
    };
    tell(&render::fix::announcement(time_limit, Stream::Err.width()));
    let first = match runner.once(1, None)? {
        Ok(ran) if ran.trial.ending == Ending::Failed => {
            bail!("the program fails as it is, so no patch could be proved; make it run first")
        }
        Ok(ran) => ran,
        Err(code) => return Ok(code),
    };
    let plan = Plan::of(&first.recording, &first.report)?;
    let (folder, diff) = files::diff(&plan.files)?;
    let mut answer = Answer::new(&first.report, &plan.outcomes, String::from_utf8_lossy(&diff).into_owned(), folder);
    if !plan.files.is_empty() {
        let copies = runner.folder.path().join("patched");
        files::write_copies(&plan.files, &copies)?;
        let second = match runner.once(2, Some(&copies))? {
            Ok(ran) => ran,
            Err(code) => return Ok(code),
        };
        let runs = [&first, &second];
        let mut proof = proof::prove(&plan.patched(), runs.map(|ran| (&ran.report, ran.trial.ending)));
        if !plan.files.iter().all(|file| file.ran_in(&second.recording)) {
            proof.objection.get_or_insert(proof::Objection::NotSeen);
        }
        let have_finished = runs.iter().all(|ran| ran.trial.ending == Ending::Finished);
        let same_output = have_finished.then(|| std::fs::read(&first.log).ok() == std::fs::read(&second.log).ok());
        answer.measure(Measured::new(&proof, runs.map(|ran| &ran.trial), same_output, &second.report));
    }
    let written = (arguments.apply && answer.verified).then(|| files::apply(&plan.files));
    answer.applied = matches!(written, Some(Ok(())));
    tell(&render::fix::account(&answer, arguments.apply, Stream::Err.width()));
    if arguments.json {
        Stream::Out.print(&render::json(&answer)?)?;
    } else if answer.verified {
        // As it is: the output stream would drop bytes that the file may have.
        std::io::stdout().write_all(&diff).context("cannot write the patch")?;
    }
    written.transpose()?;
    Ok(if answer.is_cured() { 0 } else { NOT_CURED })
}
