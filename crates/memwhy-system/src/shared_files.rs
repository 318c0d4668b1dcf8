//! The files in `/dev/shm` that belong to a job. Other jobs have theirs there too.

use std::collections::BTreeMap;
use std::fs::{self, DirEntry};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const FOLDER: &str = "/dev/shm";

/// The bytes of each file, by inode.
pub type Files = BTreeMap<u64, u64>;

/// Used and total bytes of the whole file system.
pub fn usage() -> (u64, u64) {
    rustix::fs::statvfs(FOLDER).map_or((0, 0), |disk| {
        (disk.f_blocks.saturating_sub(disk.f_bfree) * disk.f_frsize, disk.f_blocks * disk.f_frsize)
    })
}

/// By default PyTorch unlinks a shared tensor's file, and keeps a descriptor for it.
pub fn open_in(pid: u32) -> Files {
    let is_shared = |entry: &DirEntry| fs::read_link(entry.path()).is_ok_and(|target| target.starts_with(FOLDER));
    files_in(format!("/proc/{pid}/fd"), is_shared)
}

/// Under its `file_system` strategy it keeps the file instead, named after the process that made it.
pub fn named_after(pids: &[u32]) -> Files {
    let maker = |entry: &DirEntry| entry.file_name().to_str()?.strip_prefix("torch_")?.split('_').next()?.parse().ok();
    files_in(FOLDER, |entry| maker(entry).is_some_and(|pid| pids.contains(&pid)))
}

fn files_in(folder: impl AsRef<Path>, is_wanted: impl FnMut(&DirEntry) -> bool) -> Files {
    let wanted = fs::read_dir(folder).into_iter().flatten().flatten().filter(is_wanted);
    wanted.filter_map(|entry| fs::metadata(entry.path()).ok()).map(|file| (file.ino(), 512 * file.blocks())).collect()
}
