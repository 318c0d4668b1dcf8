use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use memwhy_fit::Ending;
use memwhy_shrink::{Plan, Question, Target};

use super::output::{Form, Output};
use super::reruns::{Interrupted, check_command, own_sources};
use super::tracing::{RanksFlag, ending, host_room, take_recording};
use super::{InPlaceFlag, last_lines, seconds, sizes, tell};
use crate::progress;
use crate::render::{self, Stream};
use crate::supervisor::privacy::Privacy;
use crate::supervisor::{Halt, Program, Rerun, Stop, Tracing};

/// Find what need not be there at the peak: changes in order, each with the peak that it leaves
#[derive(clap::Args)]
#[command(override_usage = "memwhy shrink [OPTIONS] (SCRIPT | -m MODULE | -- COMMAND) [ARG...]", after_help = EXAMPLES)]
pub struct Arguments {
    /// Go only as far as this peak: a size, or a percentage of today's
    #[arg(long, value_name = "SIZE|PERCENT", value_parser = target)]
    target: Option<Target>,
    /// Go on after the steps repeat, to see a later evaluation or a longer input
    #[arg(long)]
    to_end: bool,
    /// Stop the run after this long; 0 for no limit
    #[arg(short, long, value_name = "SECONDS", default_value_t = 300.0, value_parser = seconds)]
    time_limit: f64,
    /// The Python for SCRIPT or MODULE, as for `run`
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also write a page with the plan, and with each large block's life and reads across the peak
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,
    #[command(flatten)]
    ranks: RanksFlag,
    #[command(flatten)]
    in_place: InPlaceFlag,
}

const EXAMPLES: &str = "\
The program runs once, until its steps repeat, with no input, its output hidden and its writes dropped.

Examples:
  memwhy shrink train.py --batch-size 8
  memwhy shrink --target 20GiB train.py
  memwhy shrink --target 80% -- torchrun train.py";

fn target(text: &str) -> Result<Target, &'static str> {
    let share = sizes::share(text).filter(|it| (0.01..=1.0).contains(it)).map(Target::Share);
    let target = share.or(sizes::with_unit(text).ok().filter(|&bytes| bytes >= 1 << 20).map(Target::Bytes));
    target.ok_or("expected a size with its unit, such as 20GiB, or a percentage from 1% to 100%")
}

pub fn main(arguments: Arguments, words: Vec<OsString>) -> Result<u8> {
    check_command(&words, "shrink")?;
    let page = arguments.html.as_deref().map(|path| Output::new(path, "--html", &words, Form::PAGE)).transpose()?;
    let command = Privacy::of_command(&words).command();
    let program = Program::from_words(words, arguments.python.as_deref())?;
    arguments.in_place.rerun(arguments.time_limit, render::shrink::PLAN, |rerun| {
        let tracing = if arguments.to_end { Tracing::UsesToEnd } else { Tracing::Uses };
        rerun.ranks = arguments.ranks.ranks;
        let mut plan = match trace_and_plan(rerun, &program, tracing, arguments.target, "the run") {
            Err(error) => return error.downcast().map(|Interrupted(signal)| 128 + signal as u8),
            Ok(plan) => plan.context(NOTHING_TRACED)?,
        };
        plan.caveats.extend(arguments.ranks.caveat());
        let text = if arguments.json { render::json(&plan)? } else { render::shrink::plan(&plan, Stream::Out.width()) };
        Stream::Out.print(&text)?;
        page.map(|page| page.write(render::html::shrink(&plan, command)?.as_bytes())).transpose().map(|_| 0)
    })
}

const NOTHING_TRACED: &str = "no tensor or large array was seen, and `shrink` follows only those; `memwhy run` shows \
    what else takes the memory";

/// `None` if the program had no tensors or arrays.
pub(super) fn trace_and_plan(
    rerun: &mut Rerun,
    program: &Program,
    tracing: Tracing,
    target: Option<Target>,
    title: &str,
) -> Result<Option<Plan>> {
    progress::begin(title, Duration::ZERO);
    let (run, halt, _) = rerun.traced(program, tracing, host_room()?.cut_off(None))?;
    if let Halt::Stopped(Stop::Interrupted(signal)) = halt {
        return Err(Interrupted(signal).into());
    }
    let recording = take_recording(&run.recording, &run.stderr)?;
    let ending = ending(&halt, &recording);
    if ending == Ending::Failed {
        tell(&render::trials::last_words(&last_lines(&run.stderr)));
        bail!("the program failed, so its peak is not known; make it run first");
    }
    let question = Question {
        sources: &own_sources(&recording),
        has_finished: ending == Ending::Finished,
        was_stopped: matches!(ending, Ending::Settled | Ending::TimeLimit),
        target,
    };
    let mut plan = memwhy_shrink::plan(&recording, &question);
    plan.iter_mut().for_each(|plan| plan.caveats.extend(render::shrink::caveat(ending)));
    Ok(plan)
}
