use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use memwhy_analysis::snapshot;

use super::read_recording;

/// Write a recording's tensors for another viewer
#[derive(clap::Args)]
pub struct Arguments {
    /// A recording
    file: PathBuf,
    /// torch-snapshot is for PyTorch's memory_viz
    #[arg(long, value_parser = ["torch-snapshot"])]
    format: String,
    /// The file to write
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// The process to export [default: the one with the highest peak]
    #[arg(long)]
    pid: Option<u32>,
}

pub fn main(Arguments { file, output, pid, .. }: Arguments) -> Result<u8> {
    let recording = read_recording(&file)?;
    let is_input = output.canonicalize().ok() == file.canonicalize().ok();
    ensure!(
        !is_input && !memwhy_record::is_recording(&output),
        "{} would be lost; give -o another name",
        output.display()
    );
    let chosen = recording.processes.iter().filter(|process| pid.is_none_or(|pid| pid == process.pid));
    let process = chosen.max_by_key(|process| process.peaks.iter().map(|peak| peak.bytes).max());
    let process =
        process.ok_or_else(|| anyhow!("the recording has no such process; `memwhy report --json` lists them"))?;
    let bytes = snapshot::export(process)
        .ok_or_else(|| anyhow!("process {} had no tensors or arrays to export", process.pid))?;
    std::fs::write(&output, bytes).with_context(|| format!("cannot write {}", output.display()))?;
    Ok(0)
}
