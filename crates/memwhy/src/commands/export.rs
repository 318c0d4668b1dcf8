use std::path::PathBuf;

use anyhow::{Result, anyhow};
use memwhy_analysis::Thresholds;

use super::output::{Form, Output};
use super::read_recording;
use crate::render::perfetto;

/// Write a recording for another viewer
#[derive(clap::Args)]
pub struct Arguments {
    /// A recording
    file: PathBuf,
    /// The viewer's format
    #[arg(long)]
    format: Format,
    /// The file to write
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// The process to export [default: all for perfetto, else the one with the highest peak]
    #[arg(long)]
    pid: Option<u32>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// One process's tensors, for PyTorch's memory_viz
    TorchSnapshot,
    /// Counters, marks, looks and findings, for ui.perfetto.dev
    Perfetto,
}

impl Format {
    fn form(self) -> Form {
        match self {
            Self::TorchSnapshot => Form { extensions: &[], is_own: memwhy_snapshot::is_export },
            Self::Perfetto => {
                Form { extensions: &["pftrace", "perfetto-trace", "perfetto"], is_own: perfetto::is_own_trace }
            }
        }
    }
}

pub fn main(Arguments { file, format, output, pid }: Arguments) -> Result<u8> {
    let recording = read_recording(&file)?;
    let output = Output::new(&output, "-o", &[&file], format.form())?;
    let no_such_process = || anyhow!("the recording has no such process; `memwhy report --json` lists them");
    let bytes = match format {
        Format::TorchSnapshot => {
            let chosen = recording.processes.iter().filter(|process| pid.is_none_or(|pid| pid == process.pid));
            let process = chosen.max_by_key(|process| process.peaks.iter().map(|peak| peak.bytes).max());
            let process = process.ok_or_else(no_such_process)?;
            memwhy_snapshot::export(process)
                .ok_or_else(|| anyhow!("process {} had no tensors or arrays to export", process.pid))?
        }
        Format::Perfetto => {
            let report = memwhy_analysis::analyse(std::slice::from_ref(&recording), Thresholds::default());
            perfetto::trace(&recording, &report, pid).ok_or_else(no_such_process)?
        }
    };
    output.write(&bytes)?;
    Ok(0)
}
