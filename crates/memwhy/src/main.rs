//! The `memwhy` command.

mod commands;
mod input;
mod render;
mod supervisor;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// For input that memwhy cannot use.
const BAD_INPUT: u8 = 2;

/// Tells you where a PyTorch program's memory went, what holds it, why, and what to change.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
}

const EXAMPLES: &str = "\
Examples:
  memwhy run train.py --epochs 3      run a script and get the verdict
  memwhy run -- torchrun train.py     any command, with all its processes
  memwhy report train.memwhy          the verdict again, also after a crash
  memwhy why train.memwhy cache       the holders whose path has \"cache\" in it";

#[derive(Subcommand)]
enum Verb {
    Run(commands::run::Arguments),
    Report(commands::report::Arguments),
    Why(commands::why::Arguments),
    Ps(commands::ps::Arguments),
    Diff(commands::diff::Arguments),
    Doctor(commands::doctor::Arguments),
    Size(commands::size::Arguments),
    Export(commands::export::Arguments),
    Explain(commands::explain::Arguments),
    Dump(commands::dump::Arguments),
    #[command(hide = true)]
    Answer(commands::answer::Arguments),
}

fn main() -> ExitCode {
    let mut words: Vec<_> = std::env::args_os().collect();
    let program = commands::run::split_off_program(&Cli::command(), &mut words);
    let outcome = match Cli::parse_from(words).verb {
        Verb::Run(arguments) => commands::run::main(arguments, program),
        Verb::Report(arguments) => commands::report::main(arguments),
        Verb::Why(arguments) => commands::why::main(arguments),
        Verb::Ps(arguments) => commands::ps::main(arguments),
        Verb::Diff(arguments) => commands::diff::main(arguments),
        Verb::Doctor(arguments) => commands::doctor::main(arguments),
        Verb::Size(arguments) => commands::size::main(arguments),
        Verb::Answer(arguments) => commands::answer::main(arguments),
        Verb::Dump(arguments) => commands::dump::main(arguments),
        Verb::Export(arguments) => commands::export::main(arguments),
        Verb::Explain(arguments) => commands::explain::main(arguments),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        render::complain(&format!("{error:#}"));
        BAD_INPUT
    }))
}
