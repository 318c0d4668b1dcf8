use std::path::PathBuf;

use anyhow::Result;

use super::output::{Form, Output};
use super::{AcceptFlags, ThresholdFlags, read_recording};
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
    /// Write a page that works offline, with a timeline, the holders and the peak
    #[arg(long, value_name = "OUT", conflicts_with = "json")]
    html: Option<PathBuf>,
    #[command(flatten)]
    accepted: AcceptFlags,
    #[command(flatten)]
    thresholds: ThresholdFlags,
}

pub fn main(arguments: Arguments) -> Result<u8> {
    let page =
        arguments.html.as_deref().map(|path| Output::new(path, "--html", &arguments.files, Form::PAGE)).transpose()?;
    let acceptances = arguments.accepted.acceptances()?;
    let recordings = arguments.files.iter().map(|file| read_recording(file)).collect::<Result<Vec<_>>>()?;
    let mut report = memwhy_analysis::analyse(&recordings, arguments.thresholds.thresholds());
    memwhy_analysis::accept(&mut report, &acceptances);
    if let Some(page) = page {
        page.write(render::html::report(&recordings, &report)?.as_bytes())?;
        return Ok(0);
    }
    let text = if arguments.json { render::json(&report)? } else { render::verdict(&report, Stream::Out.width()) };
    Stream::Out.print(&text)?;
    Ok(0)
}
