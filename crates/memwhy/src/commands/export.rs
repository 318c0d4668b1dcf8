use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use memwhy_analysis::Thresholds;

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

pub fn main(Arguments { file, format, output, pid }: Arguments) -> Result<u8> {
    let recording = read_recording(&file)?;
    let output = Output::new(&output, "-o", &[&file])?;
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

/// A file to write, whose loss would not hurt.
pub struct Output<'a> {
    path: &'a Path,
    flag: &'static str,
}

impl<'a> Output<'a> {
    pub fn new(path: &'a Path, flag: &'static str, inputs: &[impl AsRef<Path>]) -> Result<Self> {
        // By inode, since a link is the same file under another name. A pipe must not be opened to see what is in it.
        let identity = |path: &Path| path.metadata().ok().filter(Metadata::is_file).map(|it| (it.dev(), it.ino()));
        let is_precious = identity(path).is_some_and(|file| {
            memwhy_record::is_recording(path) || inputs.iter().any(|input| identity(input.as_ref()) == Some(file))
        });
        ensure!(!is_precious, "{} would be lost; give {flag} another name", path.display());
        Ok(Self { path, flag })
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        std::fs::write(self.path, bytes).map_err(|error| {
            let reason = match error.kind() {
                ErrorKind::NotFound => "its folder does not exist".to_owned(),
                kind => kind.to_string(),
            };
            anyhow!("cannot write {}: {reason}; give {} a file that you can write to", self.path.display(), self.flag)
        })
    }
}
