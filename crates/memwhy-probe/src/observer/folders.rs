//! The folders in which this process's part of the recording is kept: the recording's own, and the supervisor's backup.

use std::fs;
use std::io;
use std::os::fd::IntoRawFd;
use std::os::unix::fs::{PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A forked process carries on with its copy.
#[derive(Clone)]
pub struct Folders {
    pub given: Vec<PathBuf>,
    current: Arc<Mutex<Vec<PathBuf>>>,
}

impl Folders {
    pub fn new(folders: impl IntoIterator<Item = PathBuf>) -> Self {
        let given: Vec<PathBuf> = folders.into_iter().collect();
        Self { current: Arc::new(Mutex::new(given.clone())), given }
    }

    /// The files in them stay where they are for as long as this is held.
    pub fn lock(&self) -> MutexGuard<'_, Vec<PathBuf>> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The backup is on the machine's own disk, where a lock is quick and sure.
    pub fn turn_file(&self) -> PathBuf {
        self.lock().last().map(|folder| folder.join("walk.turn")).unwrap_or_default()
    }

    /// Writes one of the small files that tell the supervisor what became of this process.
    pub fn leave_notice(&self, name: fn(&Path, u32) -> PathBuf, text: &str) {
        self.lock().iter().for_each(|folder| _ = fs::write(name(folder, std::process::id()), text));
    }

    /// For root, just before it becomes `user`. Each part moves to a folder of that user's.
    pub fn hand_over(&self, user: u32) {
        for (folder, given) in self.lock().iter_mut().zip(&self.given) {
            if let Ok(moved) = move_part(folder, given, user) {
                *folder = moved;
            }
        }
    }
}

fn move_part(folder: &Path, given: &Path, user: u32) -> io::Result<PathBuf> {
    let users = memwhy_record::users_folder(&given.canonicalize()?, user);
    fs::create_dir_all(&users)?;
    let own = format!("{}-", std::process::id());
    for part in fs::read_dir(folder)?.flatten().filter(|entry| entry.file_name().to_string_lossy().starts_with(&own)) {
        lchown(part.path(), Some(user), None)?;
        fs::rename(part.path(), users.join(part.file_name()))?;
    }
    lchown(&users, Some(user), None)?;
    let anyone_may_enter = |folder: &Path| folder.metadata().is_ok_and(|about| about.permissions().mode() & 1 != 0);
    if given.ancestors().all(anyone_may_enter) {
        return Ok(users);
    }
    // A descriptor leads past the folders that the user may not enter, until the program closes it.
    Ok(format!("/proc/self/fd/{}", memwhy_record::out_of_the_way(fs::File::open(users)?).into_raw_fd()).into())
}
