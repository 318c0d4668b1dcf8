use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::Result;

use super::ThresholdFlags;
use crate::render::{self, Stream};
use crate::top::{self, Source};

/// Watch a running job: its ledger, trend, growers, findings and time left
#[derive(clap::Args)]
#[command(override_usage = "memwhy top [OPTIONS] (FILE | --pid PID)", after_help = EXAMPLES)]
pub struct Arguments {
    /// The recording that `memwhy run` or `memwhy attach` is writing
    #[arg(required_unless_present = "pid", conflicts_with = "pid")]
    file: Option<PathBuf>,
    /// Any process and its descendants. If it runs under memwhy, its recording is shown
    #[arg(short, long)]
    pid: Option<u32>,
    /// Print the view once, as when the output is no terminal
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    thresholds: ThresholdFlags,
}

const EXAMPLES: &str = "\
Keys: w walks the heap now, Tab picks a process, arrows scroll, q quits.

Examples:
  memwhy top train.memwhy   while `memwhy run train.py` goes on
  memwhy top --pid 4242     any process, from outside";

pub fn main(arguments: Arguments) -> Result<u8> {
    let mut source = match arguments.pid {
        Some(pid) => Source::of_process(pid)?,
        None => Source::of_file(arguments.file.unwrap_or_default()),
    };
    let thresholds = arguments.thresholds.thresholds();
    let live = source.read(thresholds)?;
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    if arguments.once || is_dumb || !std::io::stdout().is_terminal() || !std::io::stdin().is_terminal() {
        Stream::Out.print(&render::live::whole(&live, Stream::Out.width()))?;
        return Ok(0);
    }
    top::watch(source, live, thresholds)
}
