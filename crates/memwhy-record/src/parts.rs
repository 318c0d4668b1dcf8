//! The folder beside a recording, in which each process keeps its own file until the supervisor joins them.

use std::fs;
use std::path::{Path, PathBuf};

use crate::with_suffix;

const OF_A_USER: &str = "user-";

pub fn parts_folder(recording: &Path) -> PathBuf {
    with_suffix(recording, ".parts")
}

/// Each probe takes a look when this file's time of modification changes.
pub fn walk_request(parts_folder: &Path) -> PathBuf {
    parts_folder.join("walk.request")
}

/// Under `memwhy fit`, a probe makes this file once it has stopped its program and written all of the trace.
pub fn stop_notice(parts_folder: &Path, pid: u32) -> PathBuf {
    parts_folder.join(format!("{pid}.settled"))
}

/// Where memwhy is not a program's parent, the probe writes the exit code here.
pub fn exit_notice(parts_folder: &Path, pid: u32) -> PathBuf {
    parts_folder.join(format!("{pid}.exit"))
}

/// The probe of an attached process makes this file once it has written its last.
pub fn leave_notice(parts_folder: &Path, pid: u32) -> PathBuf {
    parts_folder.join(format!("{pid}.left"))
}

/// `memwhy attach` keeps a lock on this file, and writes a byte in it to ask the probes for their last look.
pub fn lease_file(landing: &Path) -> PathBuf {
    landing.join("lease")
}

/// The id of the process that wrote a part.
pub fn writer_of(part: &Path) -> Option<u32> {
    part.file_name()?.to_str()?.strip_suffix(".part")?.split('-').next()?.parse().ok()
}

fn is_of_a_user(folder: &Path) -> bool {
    let user = folder.file_name().and_then(|name| name.to_str()?.strip_prefix(OF_A_USER));
    user.is_some_and(|user| user.parse::<u32>().is_ok())
}

/// Where the parts go of processes that give up root.
pub fn users_folder(parts_folder: &Path, user: u32) -> PathBuf {
    parts_folder.join(format!("{OF_A_USER}{user}"))
}

/// The files in the folder and in its users' folders. A link that one of those users has made is not followed.
pub fn files_of_processes(parts_folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(parts_folder).into_iter().flatten().flatten() {
        match entry.file_type() {
            Ok(kind) if kind.is_file() || kind.is_symlink() && !is_of_a_user(parts_folder) => files.push(entry.path()),
            Ok(kind) if kind.is_dir() && is_of_a_user(&entry.path()) && !is_of_a_user(parts_folder) => {
                files.extend(files_of_processes(&entry.path()));
            }
            _ => {}
        }
    }
    files.sort();
    files
}

/// The files that a recording's processes are writing, or left behind.
pub fn part_files(recording: &Path) -> Vec<PathBuf> {
    let mut files = files_of_processes(&parts_folder(recording));
    files.retain(|path| path.extension().is_some_and(|end| end == "part"));
    files
}
