//! Opens what the user gives: a recording, or a snapshot of PyTorch's.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::Path;

use anyhow::{Result, anyhow};
use flate2::bufread::MultiGzDecoder;
use memwhy_analysis::snapshot;
use memwhy_record::{ReadError, Recording};

/// PyTorch's own viewer gives up at a quarter of this.
const LARGEST_SNAPSHOT: u64 = 4 << 30;

pub fn read_recording(path: &Path) -> Result<Recording> {
    let read = match memwhy_record::read(path) {
        Err(ReadError::NotARecording) => read_snapshot(path),
        Err(ReadError::Io(error)) => Err(describe(&error)),
        read => read.map_err(|error| error.to_string()),
    };
    read.map_err(|reason| anyhow!("cannot read {}: {reason}", path.display()))
}

fn describe(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::NotFound => "there is no such file; `memwhy run` prints where it put its recording".to_owned(),
        ErrorKind::IsADirectory => "it is a folder; name the .memwhy file itself".to_owned(),
        ErrorKind::PermissionDenied => "permission denied; check the file's owner and mode".to_owned(),
        _ => format!("it is cut or damaged ({error}); copy or save it again"),
    }
}

fn read_snapshot(path: &Path) -> Result<Recording, String> {
    let bytes = read_pickle(path).map_err(|error| describe(&error))?;
    match bytes.as_slice() {
        [b'M', b'E'] => Err("it is a gzipped recording; unpack it with gunzip".to_owned()),
        _ if !snapshot::is_pickle(&bytes) => {
            Err("it is not a memwhy recording or a PyTorch snapshot; make one with `memwhy run -o FILE SCRIPT`"
                .to_owned())
        }
        _ if bytes.len() as u64 > LARGEST_SNAPSHOT => {
            Err("it is a pickle of over 4 GiB; record it with a smaller `max_entries`".to_owned())
        }
        _ => snapshot::import(&bytes).map_err(|error| error.to_string()),
    }
}

/// Stops after the first two bytes unless they begin a pickle.
fn read_pickle(path: &Path) -> io::Result<Vec<u8>> {
    let mut file = BufReader::new(File::open(path)?);
    let mut source: Box<dyn Read> =
        if file.fill_buf()?.starts_with(&[0x1f, 0x8b]) { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let mut bytes = Vec::new();
    source.by_ref().take(2).read_to_end(&mut bytes)?;
    if snapshot::is_pickle(&bytes) {
        source.take(LARGEST_SNAPSHOT).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}
