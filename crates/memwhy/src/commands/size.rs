use std::path::PathBuf;

use anyhow::Result;
use memwhy_install::{Installation, size};

use super::read_recording;
use crate::render::{self, Stream};
use crate::supervisor::find_python;

/// Show the disk use of an installation, and what can go. Deletes nothing
#[derive(clap::Args)]
pub struct Arguments {
    /// The installation's Python, or its folder. Without it, the active environment
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// A recording from `memwhy run`: list what that run never imported or loaded
    #[arg(long, value_name = "FILE")]
    used_by: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn main(arguments: Arguments) -> Result<u8> {
    let recording = arguments.used_by.as_deref().map(read_recording).transpose()?;
    let installation = Installation::read(&find_python(arguments.python.as_deref())?)?;
    let survey = size::survey(&installation, recording.as_ref())?;
    let text = if arguments.json { render::json(&survey)? } else { render::size::survey(&survey, Stream::Out.width()) };
    Stream::Out.print(&text)?;
    Ok(0)
}
