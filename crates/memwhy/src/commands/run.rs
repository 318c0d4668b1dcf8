use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;

use super::ThresholdFlags;
use crate::render::{self, Stream};
use crate::supervisor::{self, Destination, Program};

const HAS_PROBLEM: u8 = 3;

/// Run a program unchanged, record it and its children, and print the verdict on stderr
#[derive(clap::Args)]
#[command(
    override_usage = "memwhy run [OPTIONS] (SCRIPT | -m MODULE | -- COMMAND) [ARG...]",
    after_help = "Everything after SCRIPT, MODULE or COMMAND goes to the program. memwhy exits as the program did."
)]
pub struct Arguments {
    /// Where to record [default: a new file named after the program]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Print nothing; only record
    #[arg(short, long)]
    quiet: bool,
    /// The Python for SCRIPT or MODULE [default: the active environment's, else the one beside memwhy, else python3]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Exit with 3 if the program succeeded and has a problem
    #[arg(long, value_name = "WHAT", value_parser = ["problem"])]
    fail_on: Option<String>,
    /// Walk the heap this often, whatever it costs [default: when something has grown]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    walk_every: Option<f64>,
    #[command(flatten)]
    thresholds: ThresholdFlags,
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|seconds: &f64| seconds.is_finite() && *seconds >= 0.0)
        .ok_or("expected a number of seconds")
}

/// Takes the program and its arguments off a `run` command line, so that none of them is taken for memwhy's own.
pub fn split_off_program(cli: &clap::Command, words: &mut Vec<OsString>) -> Vec<OsString> {
    let Some(run) = cli.find_subcommand("run").filter(|_| words.get(1).is_some_and(|verb| verb == "run")) else {
        return Vec::new();
    };
    let takes_value = |word: &str| {
        run.get_arguments().filter(|option| option.get_action().takes_values()).any(|option| {
            match word.strip_prefix("--") {
                Some(long) => option.get_long() == Some(long),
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
    let destination = Destination::prepare(arguments.output.as_deref(), &program)?;
    let ended = supervisor::run(&program, destination, arguments.walk_every)?;
    if arguments.quiet && arguments.fail_on.is_none() {
        return Ok(ended.exit_code);
    }
    let report =
        ended.recording.map(|recording| memwhy_analysis::analyse(&[recording], arguments.thresholds.thresholds()));
    if !arguments.quiet {
        let verdict = report
            .as_ref()
            .map_or(String::new(), |report| format!("\n{}", render::verdict(report, Stream::Err.width())));
        // A closed stderr must not change how the run exits.
        let _ =
            Stream::Err.print(&(verdict + &render::whereabouts(ended.saved_as.as_deref(), ended.trouble.as_deref())));
    }
    let fails =
        arguments.fail_on.is_some() && ended.exit_code == 0 && report.is_some_and(|report| report.has_problem());
    Ok(if fails { HAS_PROBLEM } else { ended.exit_code })
}
