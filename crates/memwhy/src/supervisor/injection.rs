//! Gets the probe into every Python process of the program, through `sitecustomize`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use memwhy_record::{BlindSpot, Clock};

fn blind(why: String) -> BlindSpot {
    BlindSpot { what: "inside the program".to_owned(), why }
}

/// The wheel puts the binary in `bin` and the package wherever that installation keeps packages.
fn find_boot_folder() -> Option<PathBuf> {
    let prefix = std::env::current_exe().ok()?.parent()?.parent()?.to_owned();
    let libraries =
        ["lib", "lib64"].into_iter().flat_map(|lib| fs::read_dir(prefix.join(lib)).into_iter().flatten().flatten());
    let versions = libraries
        .map(|entry| entry.path())
        .filter(|path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("python")));
    let installed =
        versions.flat_map(|version| ["site-packages", "dist-packages"].map(|packages| version.join(packages)));
    // `pip install --target` puts `bin` among the packages.
    installed
        .chain([prefix.clone()])
        .map(|packages| packages.join("memwhy/_boot"))
        .find(|boot| boot.join("sitecustomize.py").is_file())
}

pub fn arrange(
    command: &mut Command,
    parts_folder: &Path,
    backup: Option<PathBuf>,
    clock: Clock,
    walk_every: Option<f64>,
) -> Result<(), BlindSpot> {
    let alone = "this is the memwhy binary alone, which sees only from outside; the wheel has the probe, for CPython 3.10 and later";
    let boot = find_boot_folder().ok_or_else(|| blind(alone.to_owned()))?;
    let mut search_path = boot.clone().into_os_string();
    // An empty entry would put the working folder on the program's path.
    if let Some(own) = std::env::var_os("PYTHONPATH").filter(|own| !own.is_empty()) {
        search_path.extend([":".as_ref(), own.as_os_str()]);
    }
    command
        .env("PYTHONPATH", search_path)
        .env("MEMWHY_BOOT", boot)
        .env("MEMWHY_PARTS", parts_folder)
        .env("MEMWHY_CLOCK", clock.origin.to_string());
    match backup {
        Some(folder) => command.env("MEMWHY_BACKUP", folder),
        None => command.env_remove("MEMWHY_BACKUP"),
    };
    match walk_every {
        Some(seconds) => command.env("MEMWHY_WALK_EVERY", seconds.to_string()),
        None => command.env_remove("MEMWHY_WALK_EVERY"),
    };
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
