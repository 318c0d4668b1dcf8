//! What the commands that run a program several times have in common.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use memwhy_analysis::trials::Surroundings;
use memwhy_record::{Frame, Recording};
use nix::sys::signal::Signal;

use crate::render::{self, Stream};
use crate::supervisor::{Assignment, Program, Rerun, changed_files};

/// Stands for the size, under `fit`.
pub const PLACEHOLDER: &str = "{}";

/// An error that ends the command with the signal's exit code.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted(pub Signal);

#[derive(clap::Args)]
pub struct InPlaceFlag {
    /// Change a dotted key of a YAML, JSON or TOML file, for these runs only; may be repeated
    #[arg(long = "set", value_name = "FILE:KEY=VALUE", conflicts_with = "in_place")]
    pub assignments: Vec<Assignment>,
    /// Let every run write to your files, rather than to a private copy that is dropped
    #[arg(long)]
    in_place: bool,
}

impl InPlaceFlag {
    pub fn assignments_at(&self, size: u64) -> Vec<Assignment> {
        let at_size =
            |it: &Assignment| Assignment { value: it.value.replace(PLACEHOLDER, &size.to_string()), ..it.clone() };
        self.assignments.iter().map(at_size).collect()
    }

    /// Says `announcement` and what becomes of the runs' writes, calls `work`, and says what was dropped, also after an error.
    pub fn rerun(&self, seconds: f64, announcement: &str, work: impl FnOnce(&mut Rerun) -> Result<u8>) -> Result<u8> {
        let time_limit = Duration::try_from_secs_f64(seconds).ok().filter(|limit| !limit.is_zero());
        changed_files(&self.assignments_at(1))?;
        let mut rerun = Rerun::new(time_limit, self.in_place)?;
        rerun.assignments.clone_from(&self.assignments);
        tell(&render::reruns::announcement(announcement, time_limit, self.in_place, Stream::Err.width()));
        let outcome = work(&mut rerun);
        tell(&render::reruns::dropped(
            &rerun.dropped,
            &std::env::current_dir().unwrap_or_default(),
            Stream::Err.width(),
        ));
        outcome
    }
}

fn own_frames(recording: &Recording) -> impl Iterator<Item = &Frame> {
    let processes = recording.processes.iter();
    processes
        .flat_map(|it| {
            it.call_paths.values().flat_map(|path| &path.frames).chain(&it.software.sources).chain(&it.traced_functions)
        })
        .filter(|frame| frame.own)
}

/// The user's files, as they ran. One that has changed since is left out.
pub fn own_sources(recording: &Recording) -> BTreeMap<String, Vec<u8>> {
    let mut checksums: BTreeMap<&str, Option<u32>> = BTreeMap::new();
    for frame in own_frames(recording) {
        let known = checksums.entry(&frame.file).or_default();
        *known = known.or(frame.source_checksum);
    }
    let read = |(&file, checksum): (&&str, &Option<u32>)| {
        Some((file.to_owned(), memwhy_source::read_unchanged(file, (*checksum)?)?))
    };
    checksums.iter().filter_map(read).collect()
}

/// For a `verb` that reads the program's source.
pub fn check_command(words: &[OsString], verb: &str) -> Result<()> {
    let example = format!("as in `memwhy {verb} train.py`");
    ensure!(!words.is_empty(), "nothing to run; give a script, `-m MODULE` or `-- COMMAND`, {example}");
    ensure!(words[0] != "-", "a script on stdin cannot be patched; save it to a file");
    let is_recording = words[0].to_string_lossy().ends_with(".memwhy");
    ensure!(!is_recording, "`{verb}` takes the command to run, not a recording, {example}");
    Ok(())
}

/// A closed stderr must not end the runs.
pub fn tell(text: &str) {
    let _ = Stream::Err.print(text);
}

pub fn last_lines(log: &Path) -> Vec<String> {
    let mut lines: Vec<String> = String::from_utf8_lossy(&last_bytes(log)).lines().map(str::to_owned).collect();
    lines.split_off(lines.len().saturating_sub(12))
}

/// The end of a run's output, which may be large.
fn last_bytes(log: &std::path::Path) -> Vec<u8> {
    use std::io::{Read, Seek, SeekFrom};
    let mut bytes = Vec::new();
    if let Ok(mut file) = std::fs::File::open(log) {
        let _ = file.seek(SeekFrom::End(-4096));
        let _ = file.take(4096).read_to_end(&mut bytes);
    }
    bytes
}

pub fn surroundings(program: &Program) -> Surroundings {
    let variables =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let searched = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let prefixes = [std::env::var_os("CONDA_PREFIX").map(PathBuf::from), program.prefix()];
    let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let folders: Vec<PathBuf> = std::env::split_paths(&searched)
        .chain(prefixes.into_iter().flatten().map(|prefix| prefix.join("lib")))
        .chain(["/usr/local/lib", &multiarch, "/usr/lib64", "/usr/lib"].map(PathBuf::from))
        .filter(|folder| folder.is_absolute())
        .collect();
    let find = |names: &[&str]| {
        let paths = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
        // The loader splits `LD_PRELOAD` at these.
        paths
            .filter(|path| path.is_file())
            .find_map(|path| path.to_str().filter(|it| !it.contains([' ', ':'])).map(str::to_owned))
    };
    Surroundings {
        variables: variables.collect(),
        jemalloc: find(&["libjemalloc.so.2", "libjemalloc.so"]),
        tcmalloc: find(&["libtcmalloc_minimal.so.4", "libtcmalloc.so.4"]),
    }
}
