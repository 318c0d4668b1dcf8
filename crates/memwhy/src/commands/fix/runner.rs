//! Makes `fix`'s runs, and gathers what each printed and wrote.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use memwhy_analysis::trials::{Ending, Setting, Trial};
use memwhy_compare::Results;
use memwhy_record::Recording;
use memwhy_record::source::PATCHED_VARIABLE;
use memwhy_report::Report;
use walkdir::WalkDir;

use super::files::Copies;
use super::plan::Plan;
use crate::commands::reruns::Interrupted;
use crate::commands::{last_lines, read_recording, tell};
use crate::progress;
use crate::render::{self, Stream};
use crate::supervisor::{Program, Rerun, Stop, Variation};

/// So long that a time in whole seconds differs.
const CONTROL_DELAY: &str = "1.1";

pub enum Version<'a> {
    Original,
    Patched(&'a Plan<'a>, Option<&'a Setting>),
    /// The original again, with the plan's lines counted.
    Control(&'a Plan<'a>),
}

pub struct Runner<'a> {
    pub rerun: &'a mut Rerun,
    pub program: &'a Program,
    pub thresholds: memwhy_analysis::Thresholds,
    pub runs: usize,
}

pub struct Ran {
    pub recording: Recording,
    pub report: Report,
    pub trial: Trial,
    pub results: Results,
    /// How often each of the plan's places was reached.
    pub counts: Vec<u64>,
}

impl Runner<'_> {
    pub fn once(&mut self, version: Version) -> Result<Ran> {
        self.runs += 1;
        let (number, folder) = (self.runs, self.rerun.folder().join(format!("run-{}", self.runs)));
        let mut variables = vec![("MEMWHY_REPEATABLE".into(), "1".into())];
        // Sets of strings are otherwise in another order each time.
        if std::env::var_os("PYTHONHASHSEED").is_none_or(|seed| seed.is_empty() || seed == "random") {
            variables.push(("PYTHONHASHSEED".into(), "1".into()));
        }
        let copy = |plan: &Plan, is_patched| Copies::write(folder.clone(), &plan.files, is_patched, &plan.places);
        let setting = if let Version::Patched(_, setting) = version { setting } else { None };
        variables.extend(setting.into_iter().flat_map(Setting::environment));
        let (purpose, copies) = match version {
            Version::Original => ("as it is", None),
            Version::Patched(plan, _) => ("with the patch", Some(copy(plan, true)?)),
            Version::Control(plan) => {
                variables.push(("MEMWHY_DELAY".into(), CONTROL_DELAY.into()));
                ("as it is again, to see what varies", Some(copy(plan, false)?))
            }
        };
        variables.extend(copies.iter().map(|copies| (PATCHED_VARIABLE.into(), copies.folder.clone().into())));
        let also = setting.map_or(String::new(), |it| format!(" and {}", it.name));
        let (title, began) = (format!("run {number}, {purpose}{also}"), SystemTime::now());
        progress::begin(&title, Duration::ZERO);
        let (run, stop) =
            self.rerun.once(self.program, Variation { variables, has_own_stderr: true, ..Variation::default() })?;
        if let Some(Stop::Interrupted(signal)) = stop {
            return Err(Interrupted(signal).into());
        }
        let recording = read_recording(&run.recording).with_context(|| {
            format!("run {number} left no recording: {}", last_lines(&run.stderr).pop().unwrap_or_default())
        })?;
        let report = memwhy_analysis::analyse(std::slice::from_ref(&recording), self.thresholds);
        let trial = Trial::new(setting.cloned(), &recording, &report, stop.is_some());
        tell(&render::trials::step(&title, &trial, Stream::Err.width()));
        if trial.ending == Ending::Failed {
            let errors = Some(last_lines(&run.stderr)).filter(|lines| !lines.is_empty());
            tell(&render::trials::last_words(&errors.unwrap_or_else(|| last_lines(&run.stdout))));
        }
        let changes = run.changes();
        let written = match self.rerun.is_in_place() {
            true => self.copy_new_files(began, &folder.join("written"))?,
            false => changes.written.into_iter().map(|change| (change.path, change.content)).collect(),
        };
        let removed = changes.removed.into_iter().map(PathBuf::from).collect();
        let is_complete = trial.ending == Ending::Finished;
        let results = Results { stdout: run.stdout, stderr: run.stderr, written, removed, is_complete };
        let counts = copies.map_or(Ok(Vec::new()), |copies| copies.counts())?;
        Ok(Ran { recording, report, trial, results, counts })
    }

    /// Without a sandbox, only the working folder is searched. The next run will overwrite what is found.
    fn copy_new_files(&self, since: SystemTime, store: &Path) -> Result<Vec<(PathBuf, PathBuf)>> {
        let own_folder = self.rerun.folder();
        let is_searched = |entry: &walkdir::DirEntry| {
            let is_hidden = entry.depth() > 0 && entry.file_name().to_string_lossy().starts_with('.');
            !is_hidden && entry.file_name() != "__pycache__" && entry.path() != own_folder
        };
        // memwhy's own output may be going to a file there.
        let own_output = ["/proc/self/fd/1", "/proc/self/fd/2"].map(|link| fs::read_link(link).unwrap_or_default());
        let is_new = |entry: &walkdir::DirEntry| {
            let modified = entry.metadata().ok().and_then(|about| about.modified().ok());
            entry.file_type().is_file() && modified >= Some(since) && own_output.iter().all(|own| own != entry.path())
        };
        let entries = WalkDir::new(std::env::current_dir()?).into_iter().filter_entry(is_searched).flatten();
        let copy = |(index, entry): (usize, walkdir::DirEntry)| {
            let copy = store.join(index.to_string()).join(entry.file_name());
            (fs::create_dir_all(store.join(index.to_string())).and_then(|()| fs::copy(entry.path(), &copy)))
                .with_context(|| format!("cannot copy {} to compare it; set TMPDIR", entry.path().display()))?;
            Ok((entry.into_path(), copy))
        };
        entries.filter(is_new).enumerate().map(copy).collect()
    }
}
