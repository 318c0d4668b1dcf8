use std::path::PathBuf;

use anyhow::Result;

use super::read_recording;
use crate::render::Stream;

/// Print all that a recording holds, to see what you would be sharing. The layout may change
#[derive(clap::Args)]
#[command(after_help = "Example:\n  memwhy dump train.memwhy | less")]
pub struct Arguments {
    /// A recording
    file: PathBuf,
}

pub fn main(arguments: Arguments) -> Result<u8> {
    Stream::Out.print(&format!("{:#?}\n", read_recording(&arguments.file)?))?;
    Ok(0)
}
