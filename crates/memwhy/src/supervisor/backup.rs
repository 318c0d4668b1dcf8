//! A second copy of the recording, in the temporary folder. Many programs clear their output folder, and the recording is
//! often in it.
//!
//! Nothing is put back while the program runs, since it may be in the middle of deleting that folder.

use std::path::{Path, PathBuf};

use memwhy_record::{SUPERVISOR_STREAM, Writer, part_files, parts_folder};
use tempfile::TempDir;

pub struct Backup {
    pub path: PathBuf,
    writer: Writer,
    _folder: TempDir,
}

impl Backup {
    pub fn new() -> Option<Self> {
        let folder = tempfile::Builder::new().prefix("memwhy-").tempdir().ok()?;
        let path = std::path::absolute(folder.path()).ok()?.join("backup.memwhy");
        std::fs::create_dir(parts_folder(&path)).ok()?;
        Some(Self { writer: Writer::create(&path, SUPERVISOR_STREAM, false).ok()?, path, _folder: folder })
    }

    pub fn append(&mut self, frames: &[u8]) {
        let _ = self.writer.append_frames(frames);
    }

    pub fn has_parts_missing_from(&self, recording: &Path) -> bool {
        let kept = part_files(recording);
        part_files(&self.path).iter().any(|part| kept.iter().all(|kept| kept.file_name() != part.file_name()))
    }
}
