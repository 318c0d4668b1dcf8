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
    folder: TempDir,
}

impl Backup {
    pub fn new() -> Option<Self> {
        let folder = tempfile::Builder::new().prefix("memwhy-").tempdir().ok()?;
        let path = std::path::absolute(folder.path()).ok()?.join("backup.memwhy");
        std::fs::create_dir(parts_folder(&path)).ok()?;
        Some(Self { writer: Writer::create(&path, SUPERVISOR_STREAM, false).ok()?, path, folder })
    }

    pub fn append(&mut self, frames: &[u8]) {
        let _ = self.writer.append_frames(frames);
    }

    /// Takes whatever the recording still has more of, as it does if the temporary folder filled up.
    pub fn complete_from(&self, recording: &Path, has_own_stream: bool) {
        let length = |path: &Path| path.metadata().map_or(0, |about| about.len());
        let own_parts = part_files(&self.path);
        let counterpart = |part: PathBuf| {
            let own = own_parts.iter().find(|own| own.file_name() == part.file_name()).cloned();
            Some((own.unwrap_or(parts_folder(&self.path).join(part.file_name()?)), part))
        };
        let main = has_own_stream.then(|| (self.path.clone(), recording.to_owned()));
        for (own, other) in part_files(recording).into_iter().filter_map(counterpart).chain(main) {
            let draft = self.path.with_extension("draft");
            if length(&other) > length(&own) && std::fs::copy(other, &draft).is_ok() {
                let _ = std::fs::rename(draft, own);
            }
        }
    }

    /// Leaves it on the disk, and gives its path.
    pub fn keep(self) -> PathBuf {
        let _ = self.folder.keep();
        self.path
    }

    pub fn has_parts_missing_from(&self, recording: &Path) -> bool {
        let kept = part_files(recording);
        part_files(&self.path).iter().any(|part| kept.iter().all(|kept| kept.file_name() != part.file_name()))
    }
}
