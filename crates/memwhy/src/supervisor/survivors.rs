//! Finds the job's Pythons that outlive its command, as a daemon does. What they go on to do is not recorded.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use memwhy_record::BlindSpot;
use memwhy_system::process;

/// Helpers, such as multiprocessing's tracker, leave within this time of their parent.
const TIME_TO_FOLLOW: Duration = Duration::from_millis(1500);

/// They have no parent in the job any more, but they have its environment.
pub fn blind_spots(parts_folder: &Path) -> Vec<BlindSpot> {
    let variable = [b"MEMWHY_PARTS=", parts_folder.as_os_str().as_bytes()].concat();
    let is_python_of_the_job = |pid: &u32| {
        let read = |file: &str| std::fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
        read("environ").split(|&byte| byte == 0).any(|entry| entry == variable)
            && String::from_utf8_lossy(&read("maps")).contains("/_probe.")
    };
    let find =
        || process::started_since(std::process::id()).into_iter().filter(is_python_of_the_job).collect::<Vec<_>>();
    let (began, mut survivors) = (Instant::now(), find());
    while !survivors.is_empty() && began.elapsed() < TIME_TO_FOLLOW {
        std::thread::sleep(Duration::from_millis(10));
        // One that has gone may have forked first.
        if survivors.iter().all(|&pid| process::status(pid).is_none()) {
            survivors = find();
        }
    }
    let describe = |pid| BlindSpot {
        what: format!("what process {pid} went on to do"),
        why: "it outlived the command, as a daemon does; run it in the foreground".to_owned(),
    };
    survivors.into_iter().filter(|&pid| process::status(pid).is_some()).take(3).map(describe).collect()
}
