//! What to run, checked before anything is written.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, anyhow, bail, ensure};
use nix::unistd::{AccessFlags, access};

use super::installation;

#[derive(Clone)]
pub struct Program {
    executable: PathBuf,
    /// The whole command line.
    pub words: Vec<OsString>,
    /// The script, the module or the command, as a name for the recording.
    pub title: String,
}

impl Program {
    /// `words` are `SCRIPT`, `-m MODULE` or `-- COMMAND`, and the arguments.
    pub fn from_words(mut words: Vec<OsString>, python: Option<&Path>) -> Result<Self> {
        const USAGE: &str = "give a script, `-m MODULE` or `-- COMMAND`, as in `memwhy run train.py`";
        let first = words.first().ok_or_else(|| anyhow!("nothing to run; {USAGE}"))?.clone();
        if first == "--" {
            words.remove(0);
            let command = words.first().ok_or_else(|| anyhow!("nothing follows `--`; {USAGE}"))?;
            ensure!(
                python.is_none(),
                "--python does not apply to a command after `--`; name the Python in the command itself"
            );
            let executable = find_executable(command).ok_or_else(|| no_such_command(command))?;
            return Ok(Self { executable, title: title_of(&words), words });
        }
        let title = match first.as_bytes().strip_prefix(b"-m") {
            Some(b"") => words
                .get(1)
                .ok_or_else(|| anyhow!("`-m` needs a module's name; {USAGE}"))?
                .to_string_lossy()
                .replace('/', "-"),
            Some(module) => String::from_utf8_lossy(module).replace('/', "-"),
            None => check_script(&words).map(|()| stem(&first))?,
        };
        let executable = find_python(python)?;
        words.insert(0, executable.clone().into());
        Ok(Self { executable, words, title })
    }

    /// With new values for those of `settings` that are in the command.
    pub fn with_flags(&self, settings: &[memwhy_report::Setting]) -> Self {
        let mut changed = self.clone();
        for setting in settings {
            if let Some(word) = setting.word.and_then(|index| changed.words.get_mut(index)) {
                let name =
                    &word.as_bytes()[..word.as_bytes().iter().rposition(|&it| it == b'=').map_or(0, |at| at + 1)];
                *word = OsStr::from_bytes(&[name, setting.value_text().as_bytes()].concat()).to_owned();
            }
        }
        changed
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.executable);
        command.envs(installation::search_path().map(|path| ("PATH", path)));
        command.arg0(&self.words[0]).args(&self.words[1..]);
        command
    }

    /// The folder above the executable's `bin`.
    pub fn prefix(&self) -> Option<PathBuf> {
        Some(std::path::absolute(&self.executable).ok()?.parent()?.parent()?.to_owned())
    }

    pub fn name(&self) -> String {
        self.words[0].to_string_lossy().into_owned()
    }
}

/// A name for the recording of a command.
pub fn title_of(words: &[OsString]) -> String {
    // A line for a shell, a URL or a flag's value may end so too, and have a secret in it.
    let is_path = |word: &[u8]| !word.iter().any(|letter| b"=:@".contains(letter));
    let mut parts = words.iter().flat_map(|word| word.as_bytes().split(u8::is_ascii_whitespace));
    let script = parts.find(|part| part.ends_with(b".py") && is_path(part)).map(|part| OsStr::from_bytes(part).into());
    let is_python = words.first().is_some_and(|first| stem(first).starts_with("python"));
    let run_by_python = words.iter().skip(1).take(2).find(|word| is_python && !word.as_bytes().starts_with(b"-"));
    let is_code = words.get(1).is_some_and(|flag| flag == "-c");
    let title = script
        .as_ref()
        .or(run_by_python.filter(|_| !is_code))
        .or(words.first())
        .map_or(String::new(), |word| stem(word));
    title.split([' ', ':']).next().filter(|name| !name.is_empty()).unwrap_or("run").to_owned()
}

fn stem(path: &OsStr) -> String {
    Path::new(path).file_stem().filter(|&stem| stem != "-").map_or("run".into(), OsStr::to_string_lossy).into_owned()
}

/// `words` are the script and its arguments.
fn check_script(words: &[OsString]) -> Result<()> {
    let script = Path::new(&words[0]);
    let (name, command) = (script.display(), memwhy_report::shell::words(words));
    if script == Path::new("-") {
        return Ok(());
    }
    if !script.exists() {
        match find_executable(script.as_os_str()) {
            Some(_) => bail!(
                "there is no script named {name}; to run the command of that name, write `memwhy run -- {command}`"
            ),
            None => bail!("there is no script named {name}; check the path, or use `-m MODULE` or `-- COMMAND`"),
        }
    }
    ensure!(access(script, AccessFlags::R_OK).is_ok(), "{name} may not be read; check its permissions");
    let has_main = ["__main__.py", "__main__.pyc"].iter().any(|main| script.join(main).exists());
    ensure!(!script.is_dir() || has_main, "{name} is a folder with no __main__.py; name the script in it");
    ensure!(
        script.extension().is_none_or(|end| end != "sh"),
        "{name} is not Python; write `memwhy run -- bash {command}`"
    );
    let folder = if script.parent() == Some(Path::new("")) { "./" } else { "" };
    ensure!(!is_compiled(script), "{name} is a command, not a script; write `memwhy run -- {folder}{command}`");
    Ok(())
}

/// Only a regular file is read: a script that comes through a pipe can be read once.
fn is_compiled(path: &Path) -> bool {
    let mut magic = [0; 4];
    path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && &magic == b"\x7fELF"
}

fn no_such_command(command: &OsStr) -> anyhow::Error {
    let name = command.to_string_lossy();
    match Path::new(command).is_file() {
        true if name.ends_with(".py") => anyhow!("{name} is not a command; leave out the `--` to run it with Python"),
        true => anyhow!("{name} is not an executable command; check its permissions, or put ./ before it"),
        false => anyhow!("there is no command named {name}; check its spelling and PATH"),
    }
}

/// As a shell would, and without following links: a virtual environment's Python knows itself by its path.
fn find_executable(name: &OsStr) -> Option<PathBuf> {
    let runs = |path: &PathBuf| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
    if name.as_bytes().contains(&b'/') {
        return Some(name.into()).filter(runs);
    }
    let folders = installation::search_path().unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    std::env::split_paths(&folders).map(|folder| Path::new(".").join(folder).join(name)).find(runs)
}

pub fn find_python(chosen: Option<&Path>) -> Result<PathBuf> {
    if let Some(chosen) = chosen {
        let found =
            find_executable(chosen.as_os_str()).or_else(|| find_executable(chosen.join("bin/python").as_os_str()));
        return found.ok_or_else(|| {
            anyhow!(
                "there is no Python at {}; give --python an interpreter or an environment's folder",
                chosen.display()
            )
        });
    }
    let active =
        ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(std::env::var_os).filter(|prefix| !prefix.is_empty());
    let here = std::env::current_dir().unwrap_or_default();
    let of_project = || here.ancestors().map(|folder| folder.join(".venv/bin")).find(|folder| folder.is_dir());
    let beside = installation::bin_folder().filter(|folder| !installation::is_a_tools_own(folder)).or_else(of_project);
    let folders = active.map(|prefix| Path::new(&prefix).join("bin")).chain(beside);
    let candidates =
        folders.flat_map(|folder| ["python3", "python"].map(|name| folder.join(name))).chain(["python3".into()]);
    let mut found = candidates.filter_map(|candidate| find_executable(candidate.as_os_str()));
    found.next().ok_or_else(|| anyhow!("no Python was found; activate an environment or pass --python PATH"))
}
