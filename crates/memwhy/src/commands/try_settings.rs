use std::collections::VecDeque;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use memwhy_analysis::trials::{self, Ending, Setting, Trial};
use memwhy_record::privacy::REMOVED;

use super::reruns::surroundings;
use super::{InPlaceFlag, ThresholdFlags, last_lines, read_recording, seconds, tell};
use crate::progress;
use crate::render::{self, Stream};
use crate::supervisor::privacy::Privacy;
use crate::supervisor::{Assignment, Program, Rerun, Stop, Variation};

/// Run a program again under each setting that its findings suggest, and show what each saves and costs
#[derive(clap::Args)]
#[command(override_usage = "memwhy try [OPTIONS] (SCRIPT | -m MODULE | -- COMMAND) [ARG...]", after_help = EXAMPLES)]
pub struct Arguments {
    /// Stop each run after this long; 0 for no limit
    #[arg(short, long, visible_alias = "timeout", value_name = "SECONDS", default_value_t = 300.0, value_parser = seconds)]
    time_limit: f64,
    /// Also try the settings that the findings give no reason for
    #[arg(long)]
    all: bool,
    /// Keep each run's recording and output in this folder
    #[arg(long, value_name = "FOLDER")]
    keep: Option<PathBuf>,
    /// The Python for SCRIPT or MODULE, as for `run`
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    in_place: InPlaceFlag,
    #[command(flatten)]
    thresholds: ThresholdFlags,
}

const EXAMPLES: &str = "\
The program runs several times, with no input, its output hidden and its writes dropped.
It exits with 1 if the program runs out of memory under every setting.

Examples:
  memwhy try train.py --epochs 1
  memwhy try -t 60 -- torchrun train.py   a minute of each run
  memwhy try --keep trials serve.py       recordings for `memwhy diff`";

pub fn main(arguments: Arguments, words: Vec<OsString>) -> Result<u8> {
    ensure!(
        !words.is_empty(),
        "nothing to run; give a script, `-m MODULE` or `-- COMMAND`, as in `memwhy try train.py`"
    );
    ensure!(words[0] != "-", "a script on stdin can be run only once; save it to a file");
    let program = Program::from_words(words, arguments.python.as_deref())?;
    arguments.keep.as_deref().map(prepare).transpose()?;
    let work = |rerun: &mut Rerun| try_settings(rerun, &program, &arguments);
    arguments.in_place.rerun(arguments.time_limit, render::trials::PLAN, work)
}

fn try_settings(rerun: &mut Rerun, program: &Program, arguments: &Arguments) -> Result<u8> {
    let mut done: Vec<Trial> = Vec::new();
    let mut waiting: VecDeque<Option<Setting>> = [None].into();
    let (mut interruption, mut may_combine) = (None, true);
    while let Some(setting) = waiting.front().cloned() {
        let number = done.len() + 1;
        let title = render::trials::title(number, done.len() + waiting.len(), setting.as_ref());
        progress::begin(&title, Duration::ZERO);
        let variables = setting.iter().flat_map(Setting::environment).collect();
        let settings = setting.as_ref().map_or(&[][..], |it| &it.settings);
        let assign = |it: &memwhy_report::Setting| {
            Some(Assignment { file: it.file.as_ref()?.into(), key: it.key.clone(), value: it.value_text() })
        };
        let variation =
            Variation { variables, assignments: settings.iter().filter_map(assign).collect(), ..Variation::default() };
        let (ran, stop) = rerun.once(&program.with_flags(settings), variation)?;
        rerun.discard_writes();
        let (file, log) = (ran.recording, ran.stdout);
        if let Some(folder) = &arguments.keep {
            keep([&file, &log], &folder.join(format!("trial-{number}")))?;
        }
        if let Some(Stop::Interrupted(signal)) = stop {
            interruption = Some(signal);
            break;
        }
        waiting.pop_front();
        let recording =
            read_recording(&file).with_context(|| format!("run {number} left no recording{}", tail(&log)))?;
        let report = memwhy_analysis::analyse(std::slice::from_ref(&recording), arguments.thresholds.thresholds());
        let trial = Trial::new(setting, &recording, &report, stop.is_some());
        tell(&render::trials::step(&title, &trial, Stream::Err.width()));
        if done.is_empty() {
            if trial.ending == Ending::Failed {
                tell(&render::trials::last_words(&last_lines(&log)));
                anyhow::bail!("the program fails as it is, so there is nothing to compare; make it run first");
            }
            let suggested = trials::suggest(&recording, &report, &surroundings(program), arguments.all).into_iter();
            // The user's own files are never changed.
            let can_run = |it: &Setting| !rerun.is_in_place() || it.settings.iter().all(|it| it.file.is_none());
            waiting.extend(suggested.filter(can_run).map(Some));
        }
        done.push(trial);
        if waiting.is_empty() && std::mem::take(&mut may_combine) {
            waiting.extend(trials::combination(&done).map(Some));
        }
    }
    let comparison = trials::compare(done, waiting.into_iter().flatten().collect());
    let is_harmless = !Privacy::of_command(&program.words).command().iter().any(|word| word.contains(REMOVED));
    let best = comparison.best.and_then(|best| comparison.trials[best].setting.as_ref());
    let adopted = program.with_flags(best.map_or(&[], |it| &it.settings));
    let command = is_harmless.then_some(&adopted.words[..]);
    let text = match arguments.json {
        true => render::json(&comparison)?,
        false => render::trials::table(&comparison, command, Stream::Out.width()),
    };
    Stream::Out.print(&text)?;
    Ok(interruption.map_or(u8::from(comparison.is_still_failing()), |signal| 128 + signal as u8))
}

fn prepare(folder: &Path) -> Result<()> {
    let name = folder.display();
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make {name}; give --keep another folder"))?;
    let is_used = ["trial-1.memwhy", "trial-1.log"].iter().any(|file| folder.join(file).exists());
    ensure!(!is_used, "{name} has earlier trials in it, which were left alone; give --keep another folder");
    Ok(())
}

fn keep(files: [&Path; 2], name: &Path) -> Result<()> {
    for file in files.into_iter().filter(|file| file.exists()) {
        let copy = name.with_extension(file.extension().unwrap_or_default());
        std::fs::copy(file, &copy).with_context(|| format!("cannot write {}", copy.display()))?;
    }
    Ok(())
}

fn tail(log: &Path) -> String {
    last_lines(log).pop().map_or(String::new(), |line| format!(" ({line})"))
}
