//! Every file of an installation, with the package that it belongs to.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::{Installation, name_of};

pub struct Entry {
    pub path: PathBuf,
    pub inode: (u64, u64),
    pub bytes: u64,
    /// Its bytes, or 0 if an earlier hard link has them.
    pub counted: u64,
    pub is_link: bool,
    /// An index into the installation's packages.
    pub owner: Option<usize>,
}

#[derive(Default)]
pub struct Disk {
    pub roots: Vec<PathBuf>,
    /// All but folders.
    pub files: Vec<Entry>,
    pub total_bytes: u64,
    pub unreadable: usize,
}

impl Disk {
    pub fn walk(installation: &Installation) -> Self {
        let mut owners: HashMap<&OsStr, usize> = HashMap::new();
        for (index, package) in installation.packages.iter().enumerate() {
            owners.extend(package.files.iter().map(|file| (file.as_os_str(), index)));
        }
        let mut disk = Self { roots: roots(installation), ..Self::default() };
        for entry in disk.roots.iter().flat_map(WalkDir::new) {
            let Some((about, path)) =
                entry.ok().and_then(|entry| Some((entry.path().symlink_metadata().ok()?, entry.into_path())))
            else {
                disk.unreadable += 1;
                continue;
            };
            if about.is_dir() {
                disk.total_bytes += about.len();
                continue;
            }
            let owner =
                owners.get(path.as_os_str()).or_else(|| owners.get(source_of_bytecode(&path)?.as_os_str())).copied();
            let (inode, bytes) = ((about.dev(), about.ino()), about.len());
            disk.files.push(Entry { path, inode, bytes, counted: 0, is_link: about.is_symlink(), owner });
        }
        // Of a file's links, one in a package counts rather than the one in conda's cache.
        disk.files
            .sort_by(|a, b| (a.owner.is_none(), a.path.as_os_str()).cmp(&(b.owner.is_none(), b.path.as_os_str())));
        let mut seen = HashSet::new();
        for file in disk.files.iter_mut().filter(|file| seen.insert(file.inode)) {
            file.counted = file.bytes;
            disk.total_bytes += file.bytes;
        }
        disk
    }
}

/// An environment's whole folder. Of a Python that shares its prefix with the system, only where packages go.
fn roots(installation: &Installation) -> Vec<PathBuf> {
    let python = &installation.python;
    let mut roots: Vec<PathBuf> = Vec::new();
    for folder in python.is_environment().then_some(&python.prefix).into_iter().chain(&python.sites) {
        if !roots.iter().any(|root| folder.starts_with(root)) {
            roots.push(folder.clone());
        }
    }
    roots
}

/// `a/b.py` for `a/__pycache__/b.cpython-312.pyc`, which Python may have written after the installation.
fn source_of_bytecode(path: &Path) -> Option<PathBuf> {
    let folder = path.parent().filter(|folder| name_of(folder) == "__pycache__")?.parent()?;
    Some(folder.join(format!("{}.py", name_of(path).split_once('.')?.0)))
}
