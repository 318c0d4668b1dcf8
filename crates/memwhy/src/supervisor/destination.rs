//! Where the recording goes. Once the program may start, no failure here stops it.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{self, Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use memwhy_record::{Body, Recording, SUPERVISOR_STREAM, Writer, parts_folder};
use tempfile::TempDir;

use super::backup::Backup;
use super::claim::{self, Replaced};
use super::naming;
use super::sources::Sources;
use crate::streams;

pub struct Ended {
    /// As a shell would give it.
    pub exit_code: u8,
    /// The program died of SIGINT.
    pub was_interrupted: bool,
    pub saved_as: Option<PathBuf>,
    /// What went wrong with the recording.
    pub trouble: Option<String>,
    path: PathBuf,
    /// The folder that `path` may be in, which goes when this does.
    _scratch: Option<TempDir>,
}

impl Ended {
    pub fn read(&self) -> Option<Recording> {
        memwhy_record::read(&self.path).ok()
    }
}

#[derive(Default)]
pub struct Destination {
    /// As the user would type it.
    shown: PathBuf,
    /// Absolute, since the program may change folder.
    path: PathBuf,
    writer: Option<Writer>,
    backup: Option<Backup>,
    replaced: Option<Replaced>,
    sources: Sources,
    /// For a stream, which gets a copy of the recording at the end.
    scratch: Option<TempDir>,
    trouble: Option<String>,
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge)
}

impl Destination {
    pub fn prepare(chosen: Option<&Path>, title: &str) -> Result<Self> {
        let opened = match chosen {
            Some(path) => Self::replace(path)?,
            // The working folder may be read-only.
            None => Self::new_in(Path::new(""), title).or_else(|_| Self::new_in(&std::env::temp_dir(), title)),
        };
        match opened {
            Err(error) if is_full(&error) => {
                Ok(Self { trouble: Some("the disk is full, so nothing was recorded".to_owned()), ..Self::default() })
            }
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Err(anyhow!(
                "{} exists and is not a recording's, so it was left alone; give -o another name",
                parts_folder(chosen.unwrap_or("".as_ref())).display()
            )),
            Err(error) if error.kind() == ErrorKind::ResourceBusy => Err(anyhow!(
                "another run is writing {}; give -o another name, or leave it out for a new one",
                chosen.unwrap_or("the recording".as_ref()).display()
            )),
            opened => opened.map(|it| Self { backup: Backup::new().filter(|_| it.scratch.is_none()), ..it }).map_err(
                |error| {
                    let reason = if error.kind() == ErrorKind::NotFound {
                        "its folder does not exist".to_owned()
                    } else {
                        error.kind().to_string()
                    };
                    anyhow!(
                        "cannot write {}: {reason}; give -o a file in a folder that you can write to",
                        chosen.unwrap_or("the recording".as_ref()).display()
                    )
                },
            ),
        }
    }

    /// For `MEMWHY_DIR`, which the program does not clear, so there is no backup.
    pub fn within(folder: &Path, title: &str) -> io::Result<Self> {
        Self::new_in(folder, title)
    }

    fn replace(path: &Path) -> Result<io::Result<Self>> {
        match fs::metadata(path) {
            Ok(about) if about.is_dir() => {
                return Err(anyhow!("{} is a folder; give -o a file's name", path.display()));
            }
            Ok(_) if streams::is_stream(path) => {
                let through_scratch =
                    |scratch: TempDir| Ok(Self { shown: path.to_owned(), scratch: Some(scratch), ..Self::default() });
                return Ok(tempfile::tempdir().and_then(through_scratch).and_then(Self::open_in_scratch));
            }
            Ok(about) => ensure!(
                about.len() == 0
                    || path.extension().is_some_and(|end| end == "memwhy")
                    || memwhy_record::is_recording(path),
                "{} exists and is not a recording, so it was left alone; give -o another name",
                path.display()
            ),
            Err(_) => {}
        }
        Ok(Self::open(path, true))
    }

    fn open_in_scratch(self) -> io::Result<Self> {
        let folder = self.scratch.as_ref().map_or(Path::new(""), TempDir::path);
        let opened = Self::open(&folder.join("run.memwhy"), false)?;
        Ok(Self { shown: self.shown, scratch: self.scratch, ..opened })
    }

    fn new_in(folder: &Path, title: &str) -> io::Result<Self> {
        let title: String = title.chars().take(50).collect();
        for number in 1.. {
            let path =
                folder.join(if number == 1 { format!("{title}.memwhy") } else { format!("{title}-{number}.memwhy") });
            match (!parts_folder(&path).exists()).then(|| Self::open(&path, false)) {
                None => {}
                Some(Err(error)) if error.kind() == ErrorKind::AlreadyExists => {}
                Some(opened) => return opened,
            }
        }
        Err(ErrorKind::AlreadyExists.into())
    }

    fn open(shown: &Path, replace: bool) -> io::Result<Self> {
        let path = fs::canonicalize(shown).or_else(|_| path::absolute(shown))?;
        let replaced = Some(claim::claim(&path, replace)?);
        let mut opened = Self { shown: shown.to_owned(), path, replaced, ..Self::default() };
        opened.writer =
            Some(Writer::create(&opened.path, SUPERVISOR_STREAM, replace).inspect_err(|_| opened.discard())?);
        Ok(opened)
    }

    /// `None` if nothing is being recorded.
    pub fn parts_folder(&self) -> Option<PathBuf> {
        (!self.path.as_os_str().is_empty()).then(|| parts_folder(&self.path))
    }

    pub fn backup_parts(&self) -> Option<PathBuf> {
        self.backup.as_ref().map(|backup| parts_folder(&backup.path))
    }

    /// Where the recording can be read while it is being written.
    pub fn live_path(&self) -> PathBuf {
        self.backup.as_ref().map_or(&self.path, |backup| &backup.path).clone()
    }

    /// What the user can give another command. A stream has no such name.
    pub fn name(&self) -> Option<&Path> {
        (self.writer.is_some() && self.scratch.is_none()).then_some(&self.shown)
    }

    /// A failure leaves a gap; later records are still tried, since the last one says how the program ended.
    pub fn record(&mut self, bodies: impl IntoIterator<Item = Body>) {
        let frames = memwhy_record::frames(SUPERVISOR_STREAM, bodies);
        self.backup.iter_mut().for_each(|backup| backup.append(&frames));
        match self.writer.as_mut().map(|writer| writer.append_frames(&frames)) {
            // What is made under its name from now on is not this run's.
            Some(Err(error)) if memwhy_record::is_gone(&error) && self.backup.is_some() => self.writer = None,
            Some(Err(error)) => self.note(&error),
            _ => {}
        }
    }

    pub fn keep_sources(&mut self, now: f64) {
        self.sources.keep_if_due(&self.live_path(), now);
    }

    fn note(&mut self, error: &io::Error) {
        let reason = if is_full(error) { "the disk is full".to_owned() } else { error.kind().to_string() };
        self.trouble.get_or_insert(format!("the recording is incomplete: {reason}"));
    }

    /// For a program that never started. An earlier recording under the same name comes back.
    pub fn discard(&mut self) {
        let _ = self.writer.take().map(|_| fs::remove_file(&self.path));
        let _ = self.parts_folder().map(fs::remove_dir_all);
        self.replaced.take().into_iter().for_each(Replaced::put_back);
    }

    pub fn forget_what_it_replaced(&mut self) {
        self.replaced.take().into_iter().for_each(|earlier| earlier.retire(&self.path));
    }

    pub fn finish(mut self, exit_code: u8, was_interrupted: bool) -> Ended {
        let is_needed = |backup: &Backup| {
            self.writer.is_none() || backup.has_parts_missing_from(&self.path) && self.trouble.is_none()
        };
        let joined = match self.backup.take().filter(is_needed) {
            Some(backup) => {
                backup.complete_from(&self.path, self.writer.is_some());
                self.restore(&backup.path).or_else(|_| {
                    self.path = backup.keep();
                    self.shown.clone_from(&self.path);
                    Writer::resume(&self.path, SUPERVISOR_STREAM).map(|writer| self.writer = Some(writer))
                })
            }
            None if self.writer.is_some() => self.join(&self.path.clone()),
            None => Ok(()),
        };
        joined.unwrap_or_else(|error| self.note(&error));
        if let Some(Err(error)) =
            self.scratch.is_some().then(|| fs::read(&self.path).and_then(|bytes| streams::write(&self.shown, &bytes)))
        {
            self.note(&error);
        }
        let saved_as = self.name().map(Path::to_owned);
        Ended { exit_code, was_interrupted, saved_as, trouble: self.trouble, path: self.path, _scratch: self.scratch }
    }

    /// Puts the backup where the recording was, or beside it if something else has taken that name since.
    fn restore(&mut self, backup: &Path) -> io::Result<()> {
        self.join(backup)?;
        self.path.parent().map(fs::create_dir_all).transpose()?;
        if self.writer.is_none() && self.path.exists() {
            let name = format!("{}.memwhy", std::process::id());
            (self.path, self.shown) = (self.path.with_extension(&name), self.shown.with_extension(&name));
        } else {
            let _ = fs::remove_dir_all(parts_folder(&self.path));
        }
        fs::copy(backup, &self.path)?;
        Writer::resume(&self.path, SUPERVISOR_STREAM).map(|writer| self.writer = Some(writer))
    }

    /// Few recordings have native functions to name, and only those take a second pass.
    fn join(&mut self, recording: &Path) -> io::Result<()> {
        let (mut wanted, sources) = (naming::Wanted::default(), &mut self.sources.wanted);
        let (mut libraries, mut configs) = (memwhy_source::Libraries::default(), super::configs::Configs::default());
        memwhy_record::join(recording, |body| {
            configs.take_from(body);
            libraries.note(body);
            wanted.note(body);
            sources.note(body);
        })?;
        // The recording is whole without the outlines and the names.
        let outlines = sources.outlines().into_iter().map(Body::Outline);
        let outlines = outlines.chain(crate::input::read_distributions(&libraries).into_iter().map(Body::Distribution));
        let outlines = outlines.chain(configs.read().map(Body::ConfigFile));
        let _ = Writer::resume(recording, SUPERVISOR_STREAM).and_then(|mut writer| writer.append(outlines));
        let _ = wanted.look_up().map(|names| memwhy_record::join(recording, |body| names.fill_in(body)));
        Ok(())
    }
}
