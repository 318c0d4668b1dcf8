//! A file that is kept up to date while the program runs.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use crate::streams;

pub struct LiveFile {
    path: PathBuf,
    is_stream: bool,
    /// Anything else in the file is somebody else's, such as a log that the job has begun under the same name.
    written: String,
}

impl LiveFile {
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), is_stream: streams::is_stream(path), written: String::new() }
    }

    pub fn stem(&self) -> String {
        self.path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// A stream cannot be rewritten, so it gets only the last text.
    pub fn is_stream(&self) -> bool {
        self.is_stream
    }

    /// A collector must never read half of it, so it is replaced at once where it can be.
    pub fn replace(&mut self, text: String) -> io::Result<()> {
        self.update(text, |path, text| {
            if path.is_symlink() {
                return overwrite(path, text);
            }
            let draft = path.with_added_extension(format!("{}.draft", std::process::id()));
            fs::write(&draft, text).and_then(|()| fs::rename(draft, path))
        })
    }

    /// In place, since Kubernetes mounts the file itself.
    pub fn overwrite(&mut self, text: String) -> io::Result<()> {
        self.update(text, overwrite)
    }

    fn update(&mut self, text: String, rewrite: impl FnOnce(&Path, &str) -> io::Result<()>) -> io::Result<()> {
        if self.is_stream {
            return streams::write(&self.path, text.as_bytes());
        }
        let mut found = Vec::new();
        let _ = File::open(&self.path).and_then(|it| it.take(self.written.len() as u64 + 1).read_to_end(&mut found));
        if !found.is_empty() && found != self.written.as_bytes() {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        rewrite(&self.path, &text).map(|()| self.written = text)
    }
}

/// The file is never empty, since the kill may come at any moment.
fn overwrite(path: &Path, text: &str) -> io::Result<()> {
    let mut file = File::options().write(true).create(true).truncate(false).open(path)?;
    file.write_all(text.as_bytes()).and_then(|()| file.set_len(text.len() as u64))
}
