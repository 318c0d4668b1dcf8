use std::path::PathBuf;

use anyhow::Result;

use super::read_recording;
use crate::render::{self, Stream};

/// List what holds memory, largest first, and what made the peak
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A recording, or a PyTorch snapshot pickle
    file: PathBuf,
    /// Only holders whose path has this text in it, or that this file or FILE:LINE allocated
    pattern: Option<String>,
}

const EXAMPLES: &str = "\
Examples:
  memwhy why train.memwhy
  memwhy why train.memwhy cache         holders with \"cache\" in their path
  memwhy why train.memwhy train.py:41   what that line allocated";

pub fn main(Arguments { file, pattern }: Arguments) -> Result<u8> {
    let listings = memwhy_analysis::list_holders(&read_recording(&file)?, pattern.as_deref());
    Stream::Out.print(&render::holders(&listings, pattern.as_deref(), Stream::Out.width()))?;
    Ok(0)
}
