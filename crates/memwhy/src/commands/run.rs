use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use anyhow::Result;
use memwhy_analysis::Acceptance;
use nix::unistd::dup2_stdout;

use super::gate::{FAILED_CHECK, GateFlags};
use super::watching::WatchFlags;
use super::{AcceptFlags, ThresholdFlags};
use crate::publish::Publisher;
use crate::render::{self, Stream};
use crate::supervisor::{self, Destination, Ended, Program};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum FailOn {
    /// The report has a problem
    Problem,
    /// It has a problem, or no verdict
    Inconclusive,
}

/// Run a program unchanged, record it and its children, and print the verdict on stderr
#[derive(clap::Args)]
#[command(
    override_usage = "memwhy run [OPTIONS] (SCRIPT | -m MODULE | -- COMMAND) [ARG...]",
    after_help = EXAMPLES
)]
pub struct Arguments {
    /// Where to record [default: a new file named after the program]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Print nothing; only record
    #[arg(short, long)]
    quiet: bool,
    /// Print the verdict as JSON on stdout, and send the program's own stdout to stderr
    #[arg(long)]
    json: bool,
    /// The Python for SCRIPT or MODULE [default: the active environment's, else the one beside memwhy, else python3]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Exit with 3 if the program succeeded and this is so
    #[arg(long, value_name = "WHAT")]
    fail_on: Option<FailOn>,
    #[command(flatten)]
    gate: GateFlags,
    #[command(flatten)]
    watching: WatchFlags,
    #[command(flatten)]
    detail: super::DetailFlag,
    #[command(flatten)]
    accepted: AcceptFlags,
    #[command(flatten)]
    thresholds: ThresholdFlags,
}

const EXAMPLES: &str = "\
Everything after SCRIPT, MODULE or COMMAND goes to the program. memwhy exits as the program did.

Examples:
  memwhy run train.py --epochs 3
  memwhy run -o job.memwhy -- torchrun --nproc-per-node 8 train.py
  memwhy run --fail-on inconclusive --accept 'results=2GiB' -m pytest";

/// Takes the program and its arguments off a `run`, `try`, `fit` or `fix` command line, so that none of them is taken for memwhy's own.
pub fn split_off_program(cli: &clap::Command, words: &mut Vec<OsString>) -> Vec<OsString> {
    let verb = words.get(1).filter(|verb| ["run", "try", "fit", "fix", "shrink"].iter().any(|name| verb == name));
    let Some(run) = verb.and_then(|verb| cli.find_subcommand(verb)) else {
        return Vec::new();
    };
    let takes_value = |word: &str| {
        run.get_arguments().filter(|option| option.get_action().takes_values()).any(|option| {
            match word.strip_prefix("--") {
                Some(long) => option.get_long_and_visible_aliases().is_some_and(|names| names.contains(&long)),
                None => option.get_short().is_some_and(|short| word.find(short) == Some(word.len() - 1)),
            }
        })
    };
    let mut at = 2;
    while let Some(word) = words.get(at).and_then(|word| word.to_str()) {
        if !word.starts_with('-') || word.starts_with("-m") || matches!(word, "--" | "-") {
            break;
        }
        at += 1 + usize::from(takes_value(word));
    }
    words.split_off(at.min(words.len()))
}

pub fn main(arguments: Arguments, words: Vec<OsString>) -> Result<u8> {
    let program = Program::from_words(words, arguments.python.as_deref())?;
    let acceptances = arguments.accepted.acceptances()?;
    let outlets = arguments.watching.outlets()?;
    let destination = Destination::prepare(arguments.output.as_deref(), &program.title)?;
    let thresholds = arguments.thresholds.thresholds();
    let warn_at = (!arguments.quiet).then(|| (thresholds, acceptances.clone()));
    let own_stdout = arguments.json.then(lend_stderr_as_stdout).transpose()?;
    let publisher = Publisher::start(destination.live_path(), outlets, thresholds, &acceptances);
    let ended = supervisor::run(&program, destination, arguments.watching.walking(), warn_at)?;
    publisher.finish(|| ended.read());
    own_stdout.map(dup2_stdout).transpose()?;
    let was_interrupted = ended.was_interrupted;
    let exit_code = conclude(&arguments, ended, &acceptances);
    if was_interrupted {
        crate::progress::end();
        supervisor::die_of_interrupt();
    }
    Ok(exit_code)
}

/// For the program to inherit. Gives the real stdout, which it does not.
fn lend_stderr_as_stdout() -> Result<OwnedFd> {
    let real = std::io::stdout().as_fd().try_clone_to_owned()?;
    dup2_stdout(std::io::stderr())?;
    Ok(real)
}

/// Prints the verdict, and gives the exit code.
fn conclude(arguments: &Arguments, ended: Ended, acceptances: &[Acceptance]) -> u8 {
    if arguments.quiet && !arguments.json && arguments.fail_on.is_none() && !arguments.gate.is_set() {
        return ended.exit_code;
    }
    let thresholds = arguments.thresholds.thresholds();
    let mut report = ended.read().map(|recording| memwhy_analysis::analyse(&[recording], thresholds));
    report.iter_mut().for_each(|report| memwhy_analysis::accept(report, acceptances));
    if let Some(text) = report.as_ref().filter(|_| arguments.json).and_then(|report| arguments.gate.json(report).ok()) {
        let _ = Stream::Out.print(&text);
    }
    if !arguments.quiet {
        let verdict = report.as_ref().filter(|_| !arguments.json).map_or(String::new(), |report| {
            format!("\n{}", render::verdict(report, Stream::Err.width(), arguments.detail.detail()))
        });
        // A closed stderr must not change how the run exits.
        let _ = Stream::Err.print(
            &(verdict
                + &render::whereabouts(
                    ended.saved_as.as_deref().filter(|_| report.is_some()),
                    ended.trouble.as_deref(),
                )),
        );
    }
    // A program that was killed has a code from 128 on, at which `git bisect run` would give up.
    if report.as_ref().is_some_and(|report| arguments.gate.fails(report)) {
        return FAILED_CHECK;
    }
    let fails = match arguments.fail_on {
        None => false,
        Some(FailOn::Problem) => report.is_some_and(|report| report.has_problem()),
        Some(FailOn::Inconclusive) => report.is_none_or(|report| report.has_problem() || report.inconclusive),
    };
    if fails && ended.exit_code == 0 { FAILED_CHECK } else { ended.exit_code }
}
