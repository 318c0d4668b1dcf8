//! Opens what the user gives: a recording, a snapshot of PyTorch's, or a brief report. Each may be gzipped, or come through a pipe.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use anyhow::{Result, anyhow};
use flate2::read::MultiGzDecoder;
use memwhy_record::{Distribution, ReadError, Recording, begins_like_recording};
use memwhy_report::Brief;
use memwhy_source::Libraries;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// What gzip may unpack to: this much, and this many times what it has read. Real snapshots come to under 20 times.
const UNPACKED_AT_FIRST: u64 = 64 << 20;
const UNPACKED_PER_BYTE: u64 = 200;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// A report with thousands of processes is smaller.
const LARGEST_JSON: u64 = 256 << 20;

pub enum Input {
    Recording(Box<Recording>),
    Brief(Brief),
}

pub fn read_run(path: &Path) -> Result<Input> {
    Ok(match read(path).map_err(|reason| anyhow!("cannot read {}: {reason}", path.display()))? {
        Input::Recording(recording) => Input::Recording(Box::new(with_distributions(with_outlines(*recording)))),
        brief => brief,
    })
}

pub fn read_recording(path: &Path) -> Result<Recording> {
    read_often(path).map(with_distributions)
}

/// Without a running program's installed packages, whose files take long to list.
pub fn read_often(path: &Path) -> Result<Recording> {
    let recording = read(path).and_then(|input| match input {
        Input::Recording(recording) => Ok(*recording),
        Input::Brief(_) => Err("it is a report, which only `memwhy diff` takes; name the .memwhy file".to_owned()),
    });
    recording.map(with_outlines).map_err(|reason| anyhow!("cannot read {}: {reason}", path.display()))
}

/// The supervisor outlines the source as the run ends. Until then, that is done each time that a recording is read.
pub fn with_outlines(mut recording: Recording) -> Recording {
    if recording.outlines.is_empty() {
        let outlines = memwhy_source::Wanted::of(&recording).outlines();
        recording.outlines.extend(outlines.into_iter().map(|outline| (outline.file.clone(), outline)));
    }
    recording
}

/// Likewise for installed packages.
fn with_distributions(mut recording: Recording) -> Recording {
    if recording.end.is_none() {
        let found = read_distributions(&Libraries::of(&recording));
        recording.distributions.extend(found.into_iter().map(|it| (it.name.clone(), it)));
    }
    recording
}

pub fn read_distributions(libraries: &Libraries) -> Vec<Distribution> {
    libraries.outline(memwhy_install::imported_by(&libraries.software))
}

fn read(path: &Path) -> Result<Input, String> {
    let (start, file) = File::open(path).and_then(peek).map_err(describe)?;
    if start.starts_with(&GZIP_MAGIC) {
        let (start, unpacked) = peek(Unpacker::new(file)).map_err(describe)?;
        read_stream(&start, unpacked)
    } else if begins_like_recording(&start) && path.is_file() {
        // It may have parts beside it.
        memwhy_record::read(path).map(Box::new).map(Input::Recording).map_err(describe_reading)
    } else {
        read_stream(&start, file)
    }
}

/// The first few bytes, and the whole.
fn peek(mut source: impl Read) -> io::Result<(Vec<u8>, impl Read)> {
    let mut start = Vec::new();
    source.by_ref().take(8).read_to_end(&mut start)?;
    Ok((start.clone(), io::Cursor::new(start).chain(source)))
}

fn read_stream(start: &[u8], source: impl Read) -> Result<Input, String> {
    if start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(start).trim_ascii_start().starts_with(b"{") {
        return read_brief(source).map(Input::Brief);
    }
    let recording = match start {
        [] => Err("it is empty; copy it again, or make a recording with `memwhy run -o FILE SCRIPT`".to_owned()),
        _ if begins_like_recording(start) => memwhy_record::read_from(source).map_err(describe_reading),
        _ if memwhy_snapshot::is_pickle(start) => memwhy_snapshot::import(source).map_err(|error| error.to_string()),
        _ => {
            Err("it is not a memwhy recording or a PyTorch snapshot; make one with `memwhy run -o FILE SCRIPT`"
                .to_owned())
        }
    };
    recording.map(Box::new).map(Input::Recording)
}

fn read_brief(source: impl Read) -> Result<Brief, String> {
    let mut bytes = Vec::new();
    source.take(LARGEST_JSON).read_to_end(&mut bytes).map_err(describe)?;
    serde_json::from_slice(bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes)).map_err(|error| {
        format!("it is not a memwhy recording, a PyTorch snapshot or a report from `--json --brief` ({error}); make one with `memwhy run`")
    })
}

fn describe_reading(error: ReadError) -> String {
    match error {
        ReadError::Io(error) => describe(error),
        other => other.to_string(),
    }
}

fn describe(error: io::Error) -> String {
    match error.kind() {
        ErrorKind::NotFound => "there is no such file; `memwhy run` prints where it put its recording".to_owned(),
        ErrorKind::IsADirectory => "it is a folder; name the .memwhy file itself".to_owned(),
        ErrorKind::PermissionDenied => "permission denied; check the file's owner and mode".to_owned(),
        _ => format!("it is cut or damaged ({error}); copy or save it again"),
    }
}

/// Gunzips, and fails once a small file turns out to stand for an enormous one.
struct Unpacker<R> {
    /// What is left of the limit tells how much has been read.
    decoder: MultiGzDecoder<io::Take<R>>,
    unpacked: u64,
}

impl<R: Read> Unpacker<R> {
    fn new(packed: R) -> Self {
        Self { decoder: MultiGzDecoder::new(packed.take(u64::MAX)), unpacked: 0 }
    }
}

impl<R: Read> Read for Unpacker<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // One call must not unpack much before it is counted.
        let most = buffer.len().min(1 << 20);
        let count = self.decoder.read(&mut buffer[..most])?;
        self.unpacked += count as u64;
        let packed = u64::MAX - self.decoder.get_ref().limit();
        if self.unpacked > UNPACKED_AT_FIRST + UNPACKED_PER_BYTE * packed {
            return Err(io::Error::other(format!("it unpacks to over {UNPACKED_PER_BYTE} times its size")));
        }
        Ok(count)
    }
}
