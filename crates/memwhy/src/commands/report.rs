use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use memwhy_record::Recording;

use super::gate::{FAILED_CHECK, GateFlags};
use super::output::{Form, Output};
use super::{AcceptFlags, ThresholdFlags, read_recording};
use crate::render::{self, Stream};
use crate::supervisor::enlist::recordings_in;

/// Of a folder, the newest recordings are read up to this size. They take about eight times as much memory.
const FOLDER_BUDGET: u64 = 64 << 20;

/// Give the verdict on a recording, whether it is finished, killed or still being written
#[derive(clap::Args)]
pub struct Arguments {
    /// A recording, one from each node of a job, a folder of them, or a PyTorch snapshot pickle
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Write a page that works offline, with a timeline, the holders and the peak
    #[arg(long, value_name = "OUT", conflicts_with = "json")]
    html: Option<PathBuf>,
    #[command(flatten)]
    gate: GateFlags,
    #[command(flatten)]
    detail: super::DetailFlag,
    #[command(flatten)]
    accepted: AcceptFlags,
    #[command(flatten)]
    thresholds: ThresholdFlags,
}

pub fn main(arguments: Arguments) -> Result<u8> {
    let page =
        arguments.html.as_deref().map(|path| Output::new(path, "--html", &arguments.files, Form::PAGE)).transpose()?;
    let acceptances = arguments.accepted.acceptances()?;
    let judge = |recordings: &[Recording]| {
        let mut report = memwhy_analysis::analyse(recordings, arguments.thresholds.thresholds());
        memwhy_analysis::accept(&mut report, &acceptances);
        report
    };
    let (mut recordings, mut index) = (Vec::new(), String::new());
    for path in &arguments.files {
        if path.is_dir() {
            let (found, left_out) = read_folder(path)?;
            let reports: Vec<_> =
                found.iter().map(|(path, it)| (path.clone(), judge(std::slice::from_ref(it)))).collect();
            index += &render::jobs(&reports, left_out);
            recordings.extend(found.into_iter().map(|(_, recording)| recording));
        } else {
            recordings.push(read_recording(path)?);
        }
    }
    let report = judge(&recordings);
    match page {
        Some(page) => page.write(render::html::report(&recordings, &report)?.as_bytes())?,
        None if arguments.json => Stream::Out.print(&arguments.gate.json(&report)?)?,
        None => {
            Stream::Out.print(&(index + &render::verdict(&report, Stream::Out.width(), arguments.detail.detail())))?
        }
    }
    Ok(if arguments.gate.fails(&report) { FAILED_CHECK } else { 0 })
}

/// Newest first, and how many others there are.
fn read_folder(folder: &Path) -> Result<(Vec<(PathBuf, Recording)>, usize)> {
    let (all, mut used) = (recordings_in(folder), 0);
    let newest = all.iter().take_while(|(_, size)| {
        used += size;
        used == *size || used <= FOLDER_BUDGET
    });
    let found: Vec<_> = newest.filter_map(|(path, _)| Some((path.clone(), read_recording(path).ok()?))).collect();
    ensure!(
        !found.is_empty(),
        "{} is a folder with no recording in it; name a .memwhy file, or a MEMWHY_DIR",
        folder.display()
    );
    let left_out = all.len() - found.len();
    Ok((found, left_out))
}
