use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use memwhy_analysis::Thresholds;

use super::output::{Form, Output};
use super::read_recording;
use crate::render::{perfetto, pprof};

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
    /// The process to export [default: all, but for torch-snapshot the one with the highest peak]
    #[arg(long)]
    pid: Option<u32>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// One process's tensors, for PyTorch's memory_viz
    TorchSnapshot,
    /// Counters, marks, heap walks and findings, for ui.perfetto.dev
    Perfetto,
    /// Live bytes by line, and with -sample_index=held_space by holder
    Pprof,
}

impl Format {
    fn form(self) -> Form {
        match self {
            Self::TorchSnapshot => Form { extensions: &[], is_own: memwhy_snapshot::is_export },
            Self::Pprof => Form { extensions: &["pprof"], is_own: pprof::is_own_profile },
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
        Format::Pprof => {
            ensure!(pid.is_none_or(|pid| recording.processes.iter().any(|it| it.pid == pid)), no_such_process());
            let stacks = memwhy_analysis::stacks::of(&recording, pid);
            ensure!(!stacks.is_empty(), "the recording has no lines and no holders; `memwhy report` says why");
            pprof::profile(&stacks)?
        }
        Format::Perfetto => {
            let report = memwhy_analysis::analyse(std::slice::from_ref(&recording), Thresholds::default());
            perfetto::trace(&recording, &report, pid).ok_or_else(no_such_process)?
        }
    };
    output.write(&bytes)?;
    Ok(0)
}
