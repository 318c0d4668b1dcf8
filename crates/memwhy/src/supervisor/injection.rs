//! Gets the probe into every Python process of the program, through `sitecustomize`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use memwhy_record::{BlindSpot, Clock};

use super::installation::find_boot_folder;

fn blind(why: String) -> BlindSpot {
    BlindSpot { what: "inside the program".to_owned(), why }
}

/// When the probes walk, and for how long.
#[derive(Clone, Copy, Default)]
pub struct Walking {
    pub every: Option<f64>,
    pub max_pause: Option<f64>,
}

/// What a probe is told, by the names of the variables that tell it under `run`.
pub type Settings = [(&'static str, Option<OsString>); 5];

pub fn settings(parts_folder: &Path, backup: Option<PathBuf>, clock: Clock, walking: Walking) -> Settings {
    let seconds = |value: Option<f64>| value.map(|seconds| seconds.to_string().into());
    [
        ("MEMWHY_PARTS", Some(parts_folder.into())),
        ("MEMWHY_BACKUP", backup.map(OsString::from)),
        ("MEMWHY_CLOCK", seconds(Some(clock.origin))),
        ("MEMWHY_WALK_EVERY", seconds(walking.every)),
        ("MEMWHY_MAX_PAUSE", seconds(walking.max_pause)),
    ]
}

/// In the form of `/proc/PID/environ`.
pub fn encode(settings: impl IntoIterator<Item = (&'static str, Option<OsString>)>) -> Vec<u8> {
    let entry =
        |(name, value): (&str, Option<OsString>)| Some([name.as_bytes(), b"=", value?.as_bytes(), b"\0"].concat());
    settings.into_iter().filter_map(entry).flatten().collect()
}

pub fn arrange(command: &mut Command, settings: Settings) -> Result<(), BlindSpot> {
    let alone = "this is the memwhy binary alone, which sees only from outside; the wheel has the probe, for CPython 3.10 and later";
    let boot = find_boot_folder().ok_or_else(|| blind(alone.to_owned()))?;
    let mut search_path = boot.clone().into_os_string();
    // An empty entry would put the working folder on the program's path.
    if let Some(own) = std::env::var_os("PYTHONPATH").filter(|own| !own.is_empty()) {
        search_path.extend([":".as_ref(), own.as_os_str()]);
    }
    command.env("PYTHONPATH", search_path).env("MEMWHY_BOOT", boot);
    for (name, value) in settings {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    Ok(())
}

/// A Python that cannot load the probe leaves a note that says why, and a probe that cannot write leaves a mark.
pub fn notes(parts_folders: impl Iterator<Item = PathBuf>) -> Vec<BlindSpot> {
    let files = parts_folders.flat_map(|folder| memwhy_record::files_of_processes(&folder));
    let reasons = files.filter_map(|path| match path.extension()?.to_str()? {
        "note" => fs::read_to_string(path).ok().filter(|text| !text.is_empty()),
        "stopped" => Some("the recording stopped early, most likely because the disk is full".to_owned()),
        _ => None,
    });
    reasons.collect::<BTreeSet<_>>().into_iter().map(blind).collect()
}
