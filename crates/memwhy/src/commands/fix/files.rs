//! The patch as files: a diff, copies for the second run, and the user's own files in the end.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use memwhy_record::{Recording, source};
use tempfile::NamedTempFile;

pub struct ChangedFile {
    pub name: String,
    pub before: Vec<u8>,
    pub after: Vec<u8>,
}

impl ChangedFile {
    /// Whether the changed text is what ran, unless the file left no trace at all.
    pub fn ran_in(&self, recording: &Recording) -> bool {
        let checksum = memwhy_source::checksum(&self.after);
        super::plan::own_frames(recording)
            .filter(|frame| frame.file == self.name)
            .all(|frame| frame.source_checksum.is_none_or(|it| it == checksum))
    }

    /// Through any link, which must stay a link.
    fn path(&self) -> Result<PathBuf> {
        fs::canonicalize(&self.name).with_context(|| format!("{} has gone, so no file was changed", self.name))
    }
}

/// With the folder that its paths start from, if the working folder does not have all the files.
pub fn diff(files: &[ChangedFile]) -> Result<(Option<PathBuf>, Vec<u8>)> {
    let (here, paths) = (std::env::current_dir()?, files.iter().map(ChangedFile::path).collect::<Result<Vec<_>>>()?);
    let base = here.ancestors().find(|folder| paths.iter().all(|path| path.starts_with(folder))).unwrap_or(&here);
    let of_file = |(file, path): (&ChangedFile, &PathBuf)| {
        memwhy_patch::unified_diff(
            &path.strip_prefix(base).unwrap_or(path).to_string_lossy(),
            &file.before,
            &file.after,
        )
    };
    Ok(((base != here).then(|| base.to_owned()), files.iter().zip(&paths).flat_map(of_file).collect()))
}

pub fn write_copies(files: &[ChangedFile], folder: &Path) -> Result<()> {
    for file in files {
        let copy = source::copy_within(folder, &file.name).with_context(|| format!("{} has gone", file.name))?;
        let write = || {
            fs::create_dir_all(copy.parent().unwrap_or(folder))?;
            fs::write(&copy, &file.after)?;
            // The probe trusts only a text that is older than the process.
            fs::File::open(&copy)?.set_modified(std::time::UNIX_EPOCH)
        };
        write().with_context(|| format!("cannot write {}; set TMPDIR to a folder with room", copy.display()))?;
    }
    Ok(())
}

/// All of them or none: each is checked and written beside its file before any takes a file's place.
pub fn apply(files: &[ChangedFile]) -> Result<()> {
    let prepare = |file: &ChangedFile| -> Result<(NamedTempFile, PathBuf)> {
        let (path, name) = (file.path()?, &file.name);
        let about = fs::metadata(&path)?;
        ensure!(
            fs::read(&path)? == file.before,
            "{name} has changed meanwhile, so no file was changed; run `fix` again"
        );
        let is_writable = !about.permissions().readonly() && fs::File::options().append(true).open(&path).is_ok();
        ensure!(
            is_writable,
            "{name} is read-only, so no file was changed; make it writable and apply the patch with `git apply`"
        );
        let write = || {
            let mut new = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
            new.write_all(&file.after)?;
            // Only root may give a file away, and only root needs to.
            let _ = fchown(new.as_file(), Some(about.uid()), Some(about.gid()));
            new.as_file().set_permissions(about.permissions())?;
            new.as_file().sync_all().map(|()| new)
        };
        Ok((
            write().with_context(|| {
                format!("cannot write beside {name}, so no file was changed; apply the patch with `git apply`")
            })?,
            path,
        ))
    };
    for (new, path) in files.iter().map(prepare).collect::<Result<Vec<_>>>()? {
        new.persist(&path).with_context(|| format!("cannot replace {}", path.display()))?;
    }
    Ok(())
}
