//! Whether a recording's supervisor is still running.
//!
//! It leaves its name among the parts. A lock would need an open file, and on NFS that stops the program from deleting
//! its own output folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::parts_folder;

/// Several times the longest gap between two sweeps.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    Gone,
    Running(u32),
    /// It is on another machine or in another container, or has only just started, and it has written lately.
    Unknown,
}

/// Tells a process from a later one with its id. `None` once it has ended.
fn start_time(pid: &str) -> Option<String> {
    let stat = String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/stat")).ok()?).into_owned();
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|&state| state != "Z").and(fields.nth(18).map(str::to_owned))
}

fn name_file(recording: &Path) -> PathBuf {
    parts_folder(recording).join("owner")
}

impl Owner {
    /// Process ids mean the same to all who have the same text here.
    pub fn id_space() -> String {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        format!("{}/{}", boot.trim(), fs::read_link("/proc/self/ns/pid").unwrap_or_default().display())
    }

    pub fn claim(recording: &Path) -> std::io::Result<()> {
        let pid = std::process::id().to_string();
        fs::write(name_file(recording), format!("{} {pid} {}", Self::id_space(), start_time(&pid).unwrap_or_default()))
    }

    pub fn of(recording: &Path) -> Self {
        if !parts_folder(recording).exists() {
            return Self::Gone;
        }
        let name = fs::read_to_string(name_file(recording)).unwrap_or_default();
        let is_fresh = |path: &Path| {
            let written = path.metadata().and_then(|about| about.modified());
            written.is_ok_and(|written| written.elapsed().unwrap_or_default() < LONGEST_SILENCE)
        };
        match name.split(' ').collect::<Vec<_>>()[..] {
            [space, pid, began] if space == Self::id_space() => match pid.parse() {
                Ok(number) if start_time(pid).is_some_and(|time| time == began) => Self::Running(number),
                _ => Self::Gone,
            },
            _ if is_fresh(recording) || is_fresh(&parts_folder(recording)) => Self::Unknown,
            _ => Self::Gone,
        }
    }

    pub fn may_be_running(self) -> bool {
        self != Self::Gone
    }
}
