//! Reads a recording that may be finished, cut short or still being written.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::framing::{self, FORMAT_VERSION, Frames};
use crate::recording::Assembler;
use crate::{Recording, parts_folder};

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it is not a memwhy recording; make one with `memwhy run -o FILE SCRIPT`")]
    NotARecording,
    #[error("it has format version {0} and this memwhy reads up to {FORMAT_VERSION}; upgrade memwhy")]
    TooNew(u16),
    #[error("it ends or is damaged before its first record; record the program again")]
    Empty,
}

pub fn read(path: &Path) -> Result<Recording, ReadError> {
    // Parts first: if they are joined and removed meanwhile, the main file has them by the time it is read.
    let parts: Vec<_> = part_files(path).iter().filter_map(|part| read_file(part).ok()).collect();
    let main = read_file(path)?;
    let mut assembler = Assembler::default();
    let mut frames = Frames::after_header(&main);
    frames.by_ref().for_each(|record| assembler.add(record));
    let mut unread = frames.unread();
    for part in &parts {
        let mut frames = Frames::after_header(part);
        let Some(first) = frames.next().filter(|first| !assembler.has_stream(first.stream)) else { continue };
        assembler.add(first);
        frames.by_ref().for_each(|record| assembler.add(record));
        unread += frames.unread();
    }
    assembler.finish(unread as u64).ok_or(ReadError::Empty)
}

/// Whether the file begins like a recording of any version.
pub fn is_recording(path: &Path) -> bool {
    let mut header = [0; framing::HEADER_LEN];
    File::open(path).and_then(|mut file| file.read_exact(&mut header)).is_ok() && framing::version(&header).is_some()
}

/// Checks the header first, so that a large file of another kind is refused at once.
fn read_file(path: &Path) -> Result<Vec<u8>, ReadError> {
    let mut file = File::open(path)?;
    let mut bytes = Vec::new();
    file.by_ref().take(framing::HEADER_LEN as u64).read_to_end(&mut bytes)?;
    match framing::version(&bytes) {
        None => return Err(ReadError::NotARecording),
        Some(version) if version > FORMAT_VERSION => return Err(ReadError::TooNew(version)),
        Some(_) => file.read_to_end(&mut bytes)?,
    };
    Ok(bytes)
}

pub(crate) fn part_files(recording: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(parts_folder(recording)).into_iter().flatten().flatten();
    let mut parts: Vec<_> =
        entries.map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|end| end == "part")).collect();
    parts.sort();
    parts
}
