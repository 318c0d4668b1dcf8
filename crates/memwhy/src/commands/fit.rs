use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use memwhy_fit::{Ending, Question, Run, Search};

use super::output::{Form, Output};
use super::reruns::PLACEHOLDER;
use super::tracing::{RanksFlag, ending, host_room, take_recording};
use super::{InPlaceFlag, last_lines, seconds, sizes, tell};
use crate::progress;
use crate::render::{self, Stream};
use crate::supervisor::privacy::Privacy;
use crate::supervisor::{Halt, Program, Rerun, Stop, Tracing};

/// Find the largest batch, length or other size that fits, from a few steps at small sizes
#[derive(clap::Args)]
#[command(override_usage = "memwhy fit [OPTIONS] (SCRIPT | -m MODULE | -- COMMAND) [ARG...]", after_help = EXAMPLES)]
pub struct Arguments {
    /// The memory to fit in: for a GPU, the total that torch.cuda.mem_get_info() gives there [default: this card, its cap, or this cgroup]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    limit: Option<u64>,
    /// Only predict what this size would need, without running it; may be repeated
    #[arg(long, value_name = "N", value_parser = count())]
    at: Vec<u64>,
    /// Use only multiples of this, such as 32 for an image's side
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count())]
    step: u64,
    /// Consider no larger size than this
    #[arg(long, value_name = "N", default_value_t = 1 << 24, value_parser = count())]
    max: u64,
    /// Stop each run after this long; 0 for no limit
    #[arg(short, long, value_name = "SECONDS", default_value_t = 900.0, value_parser = seconds)]
    time_limit: f64,
    /// The Python for SCRIPT or MODULE, as for `run`
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also write a page that works offline, with the curve of memory against size
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,
    #[command(flatten)]
    ranks: RanksFlag,
    #[command(flatten)]
    in_place: InPlaceFlag,
}

const EXAMPLES: &str = "\
{} stands for the size. The program runs several times, with no input, its output hidden and its writes dropped.

Examples:
  memwhy fit train.py --batch-size {}
  memwhy fit --limit 22GiB train.py data.max_length={}   for a card that you do not have
  memwhy fit --set conf.yaml:data.batch_size={} train.py  where it is in a config file
  memwhy fit --at 512 --at 1024 --step 32 train.py --side {}
  memwhy fit --ranks 64 train.py --batch-size {}          for a cluster that you do not have
  memwhy fit -- env BATCH={} torchrun --nproc-per-node 8 train.py";

fn size(text: &str) -> Result<u64, &'static str> {
    sizes::with_unit(text).ok().filter(|&bytes| bytes >= 1 << 20).ok_or("expected a size with its unit, such as 24GiB")
}

fn count() -> clap::builder::RangedU64ValueParser {
    clap::value_parser!(u64).range(1..=1 << 40)
}

pub fn main(arguments: Arguments, words: Vec<OsString>) -> Result<u8> {
    const EXAMPLE: &str = "as in `memwhy fit train.py --batch-size {}`";
    ensure!(!words.is_empty(), "nothing to run; give a script, `-m MODULE` or `-- COMMAND`, {EXAMPLE}");
    ensure!(words[0] != "-", "a script on stdin can be run only once; save it to a file");
    ensure!(
        at_size(&words, 1) != words || arguments.in_place.assignments.iter().any(|it| it.value.contains(PLACEHOLDER)),
        "the command has no {{}}; write that where the size goes, {EXAMPLE}, or give `--set FILE:KEY={{}}`"
    );
    ensure!(arguments.max >= arguments.step, "--max is below --step, which leaves no size to run; raise --max");
    Program::from_words(at_size(&words, arguments.step), arguments.python.as_deref())?;
    let page = arguments.html.as_deref().map(|path| Output::new(path, "--html", &words, Form::PAGE)).transpose()?;
    let Arguments { limit, step, max: most, .. } = arguments;
    let search = Search::new(Question { at: arguments.at.clone(), limit, step, most, host: host_room()? });
    let work = |rerun: &mut Rerun| find_size(rerun, search, &arguments, &words, page);
    arguments.in_place.rerun(arguments.time_limit, render::fit::PLAN, work)
}

fn find_size(
    rerun: &mut Rerun,
    mut search: Search,
    arguments: &Arguments,
    words: &[OsString],
    page: Option<Output>,
) -> Result<u8> {
    let (mut interruption, mut first_failure) = (None, Vec::new());
    rerun.ranks = arguments.ranks.ranks;
    while let Some((size, purpose)) = search.next() {
        let title = render::fit::title(search.runs().len() + 1, size, purpose);
        progress::begin(&title, Duration::ZERO);
        let program = Program::from_words(at_size(words, size), arguments.python.as_deref())?;
        rerun.assignments = arguments.in_place.assignments_at(size);
        let began = Instant::now();
        let (ran, halt, host_bytes) = rerun.traced(&program, Tracing::Allocations, search.cut_off())?;
        let (file, log) = (ran.recording, ran.stderr);
        if let Halt::Stopped(Stop::Interrupted(signal)) = halt {
            interruption = Some(signal);
            break;
        }
        let recording = take_recording(&file, &log)?;
        let mut run = Run::new(size, ending(&halt, &recording), began.elapsed().as_secs_f64(), host_bytes, &recording);
        if run.ending == Ending::Failed {
            let mut lines = last_lines(&log);
            // A crash prints nothing, and what came before it would be taken for its reason.
            let signal = recording.end.as_ref().and_then(|end| end.signal);
            lines.extend(signal.map(|signal| format!("it was ended by {}", render::signal_name(signal))));
            let last = lines.iter().rfind(|line| !line.trim().is_empty());
            run.last_words = last.map(|line| Privacy::of_command(words).output_line(line));
            first_failure = if first_failure.is_empty() { lines } else { first_failure };
        }
        tell(&render::fit::step(&title, &search.need_of(&run), Stream::Err.width()));
        search.add(run, purpose);
    }
    let exit_code = interruption.map_or(0, |signal| 128 + signal as u8);
    match search.answer() {
        Some(Ok(mut answer)) => {
            answer.caveats.extend(arguments.ranks.caveat());
            answer
                .caveats
                .extend(interruption.map(|_| "It was interrupted, so this is from the runs so far.".to_owned()));
            let text =
                if arguments.json { render::json(&answer)? } else { render::fit::answer(&answer, Stream::Out.width()) };
            Stream::Out.print(&text)?;
            if let Some(page) = page {
                let command = Privacy::of_command(words).command();
                page.write(render::html::fit(&answer, search.curve(&answer), command)?.as_bytes())?;
            }
        }
        Some(Err(refusal)) if interruption.is_none() => {
            tell(&render::trials::last_words(&first_failure));
            bail!(render::fit::refusal(&refusal, !first_failure.is_empty()));
        }
        _ => tell("Interrupted before there were runs enough for an answer.\n"),
    }
    Ok(exit_code)
}

fn at_size(words: &[OsString], size: u64) -> Vec<OsString> {
    let replace = |word: &OsString| {
        let replaced = bstr::ByteSlice::replace(word.as_bytes(), PLACEHOLDER, size.to_string());
        std::ffi::OsStr::from_bytes(&replaced).to_owned()
    };
    words.iter().map(replace).collect()
}
