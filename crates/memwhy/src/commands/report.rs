use std::path::PathBuf;

use anyhow::Result;

use super::{ThresholdFlags, read_recording};
use crate::render::{self, Stream};

/// Give the verdict on a recording, whether it is finished, killed or still being written
#[derive(clap::Args)]
pub struct Arguments {
    /// A recording, one from each node of a job, or a PyTorch snapshot pickle
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    thresholds: ThresholdFlags,
}

pub fn main(arguments: Arguments) -> Result<u8> {
    let recordings = arguments.files.iter().map(|file| read_recording(file)).collect::<Result<Vec<_>>>()?;
    let report = memwhy_analysis::analyse(&recordings, arguments.thresholds.thresholds());
    let text = if arguments.json { render::json(&report)? } else { render::verdict(&report, Stream::Out.width()) };
    Stream::Out.print(&text)?;
    Ok(0)
}
