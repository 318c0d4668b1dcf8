use std::path::PathBuf;

use anyhow::Result;
use memwhy_install::{Installation, doctor};

use crate::render::{self, Stream};
use crate::supervisor::find_python;

/// Find faults in an installation, without importing it. Exits with 1 if there is a problem
#[derive(clap::Args)]
pub struct Arguments {
    /// The installation's Python, or its folder. Without it, the active environment
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn main(arguments: Arguments) -> Result<u8> {
    let diagnosis = doctor::diagnose(&Installation::read(&find_python(arguments.python.as_deref())?)?);
    let text = if arguments.json {
        render::json(&diagnosis)?
    } else {
        render::doctor::diagnosis(&diagnosis, Stream::Out.width())
    };
    Stream::Out.print(&text)?;
    Ok(diagnosis.has_problem().into())
}
