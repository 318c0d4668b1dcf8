use std::path::PathBuf;

use anyhow::Result;

use super::output::{Form, Output};
use super::{ThresholdFlags, read_recording};
use crate::render::{self, Stream};

/// Show what changed between two runs, in memory and in environment
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A recording, or a PyTorch snapshot pickle
    before: PathBuf,
    /// The one to compare it with
    after: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Write a page that works offline
    #[arg(long, value_name = "OUT", conflicts_with = "json")]
    html: Option<PathBuf>,
    /// List every row, holder and difference, however small
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    thresholds: ThresholdFlags,
}

const EXAMPLES: &str = "\
Examples:
  memwhy diff laptop.memwhy server.memwhy   why only there?
  memwhy diff leaky.memwhy mended.memwhy    did the fix work?
  memwhy diff step10.pickle step90.pickle   two PyTorch snapshots";

pub fn main(arguments: Arguments) -> Result<u8> {
    let files = [&arguments.before, &arguments.after];
    let page = arguments.html.as_deref().map(|path| Output::new(path, "--html", &files, Form::PAGE)).transpose()?;
    let (before, after) = (read_recording(&arguments.before)?, read_recording(&arguments.after)?);
    let diff = memwhy_analysis::diff::diff(&before, &after, arguments.thresholds.thresholds());
    if let Some(page) = page {
        let names = files.map(|file| file.display().to_string());
        page.write(render::html::diff(&diff, names, &before, &after)?.as_bytes())?;
        return Ok(0);
    }
    let text =
        if arguments.json { render::json(&diff)? } else { render::diff(&diff, arguments.all, Stream::Out.width()) };
    Stream::Out.print(&text)?;
    Ok(0)
}
