//! What the commands that run a program several times have in common.

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use crate::render::Stream;

/// A closed stderr must not end the runs.
pub fn tell(text: &str) {
    let _ = Stream::Err.print(text);
}

/// The last lines of a run's output, which may be large.
pub fn last_lines(log: &Path) -> Vec<String> {
    let mut bytes = Vec::new();
    if let Ok(mut file) = std::fs::File::open(log) {
        let _ = file.seek(SeekFrom::End(-4096));
        let _ = file.take(4096).read_to_end(&mut bytes);
    }
    let mut lines: Vec<String> = String::from_utf8_lossy(&bytes).lines().map(str::to_owned).collect();
    lines.split_off(lines.len().saturating_sub(12))
}
