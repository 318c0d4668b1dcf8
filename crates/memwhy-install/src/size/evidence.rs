//! What a recording shows that its program used, over all its processes.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use memwhy_record::{Process, Recording, Software, file_name};
use memwhy_report::units;
use memwhy_system::packages::normalise;

use crate::package::Package;
use crate::{Installation, name_of};

const SIGINT: i32 = 2;

#[derive(Debug, thiserror::Error)]
#[error(
    "the recording was made in another installation: {difference}; pass `--python {python}`, or record the program again"
)]
pub struct OtherInstallation {
    difference: String,
    python: String,
}

pub struct Evidence<'a> {
    /// Cut after their second component.
    pub modules: HashSet<&'a str>,
    /// The words of the command, and the names of the processes.
    pub commands: BTreeSet<&'a str>,
    /// The user's source files.
    pub own_files: BTreeSet<PathBuf>,
    /// By file name, with their paths.
    libraries: HashSet<(&'a str, &'a str)>,
    installed: HashSet<(&'a str, &'a str)>,
    /// Those that allocated. They stand in for the modules of a process that was cut off.
    running_files: HashSet<&'a str>,
}

/// Where it lies in an installation, wherever that installation is.
fn within_installation(path: &str) -> &str {
    let in_site = ["/site-packages/", "/dist-packages/"].iter().find_map(|site| path.rsplit_once(site));
    in_site.map_or_else(|| file_name(path), |(_, rest)| rest)
}

impl<'a> Evidence<'a> {
    /// `None`, with a caveat, if the recording may lack something that the program needs.
    pub fn gather(
        installation: &Installation,
        recording: &'a Recording,
        caveats: &mut Vec<String>,
    ) -> Result<Option<Self>, OtherInstallation> {
        if let Some(lack) = lack(recording) {
            caveats.push(format!("Nothing is listed as unused: {lack}."));
            return Ok(None);
        }
        let software = || recording.processes.iter().map(|process| &process.software);
        let frames =
            || recording.processes.iter().flat_map(|process| process.sites.values()).flat_map(|site| &site.frames);
        let names = recording.processes.iter().filter_map(|process| Some(process.seen.as_ref()?.name.as_str()));
        let commands: BTreeSet<&str> =
            recording.start.command.iter().flat_map(|word| word.split_whitespace()).chain(names).collect();
        let scripts = recording.start.command.iter().filter(|word| word.ends_with(".py"));
        let own_files = scripts.chain(frames().filter(|frame| frame.own).map(|frame| &frame.file));
        let evidence = Self {
            modules: software().flat_map(|software| &software.modules).map(String::as_str).collect(),
            commands,
            own_files: own_files.map(|file| Path::new(&recording.start.working_folder).join(file)).collect(),
            libraries: software()
                .flat_map(|software| &software.libraries)
                .map(|each| (file_name(&each.path), within_installation(&each.path)))
                .collect(),
            installed: software()
                .flat_map(|software| &software.packages)
                .map(|each| (each.name.as_str(), each.version.as_str()))
                .collect(),
            running_files: frames()
                .filter(|frame| frame.file.contains("-packages/"))
                .map(|frame| within_installation(&frame.file))
                .collect(),
        };
        if let Some(difference) = evidence.difference(installation) {
            let python = software().map(|software| &software.python_executable).find(|python| !python.is_empty());
            return Err(OtherInstallation {
                difference,
                python: python.map_or("PATH".to_owned(), memwhy_report::shell::quoted),
            });
        }
        let cut_off = recording.processes.iter().filter(|process| is_unaccounted(process, recording)).count();
        if cut_off > 0 {
            caveats.push(format!(
                "{cut_off} of the run's Python processes did not end in an orderly way, so the last things that they imported may be missing."
            ));
        }
        Ok(Some(evidence))
    }

    pub fn has_loaded(&self, path: &Path) -> bool {
        self.libraries.contains(&(name_of(path), within_installation(&path.to_string_lossy())))
    }

    pub fn library_names(&self) -> impl Iterator<Item = &str> {
        self.libraries.iter().map(|(name, _)| *name)
    }

    pub fn has_run(&self, path: &Path) -> bool {
        self.running_files.contains(within_installation(&path.to_string_lossy()))
    }

    /// Whether it was installed then, in this version. The probe knows packages by their metadata's folder.
    pub fn knows(&self, package: &Package) -> bool {
        let mut words = name_of(&package.metadata).rsplit_once('.').unwrap_or_default().0.split('-');
        let (name, version) = (normalise(words.next().unwrap_or_default()), words.next().unwrap_or_default());
        self.installed.contains(&(name.as_str(), version))
    }

    /// A package that the run imported and that is not here in the same version.
    fn difference(&self, installation: &Installation) -> Option<String> {
        let imported = self.installed.iter().filter(|(name, _)| self.modules.contains(name.replace('-', "_").as_str()));
        // What the program found in a folder that it added to the search path is not part of any installation.
        let ran_from_site =
            |name: &str| self.running_files.iter().any(|file| file.split('/').next() == Some(&name.replace('-', "_")));
        let differences = imported.filter_map(|&(name, version)| match installation.package(name) {
            Some(here) if self.knows(here) => None,
            Some(here) => Some(format!("it had {name} {version}, and this one has {}", here.version)),
            None => ran_from_site(name).then(|| format!("it had {name}, and this one does not")),
        });
        let shares_none =
            !self.installed.is_empty() && !installation.packages.iter().any(|package| self.knows(package));
        differences.min().or_else(|| shares_none.then(|| "the two have no package in common".to_owned()))
    }
}

fn lack(recording: &Recording) -> Option<String> {
    let with_software = || recording.processes.iter().filter(|process| process.software != Software::default());
    let first = with_software().next();
    let silent = |what| Some(format!("{what} does not say what the program imported. Record it with `memwhy run`"));
    let to_its_end = "Record it to its end; stop a server with Ctrl-C";
    // A process that is seen only once may be on its way to become another program.
    let is_unseen_python = |process: &&Process| {
        process.probe.is_none()
            && process.samples.len() > 1
            && process.seen.as_ref().is_some_and(|seen| seen.name.starts_with("python"))
    };
    let unseen: Vec<_> = recording.processes.iter().filter(is_unseen_python).map(|process| process.pid).collect();
    match &recording.end {
        _ if recording.is_snapshot => silent("a snapshot"),
        _ if recording.unread_bytes > 0 => {
            Some("a part of the recording is damaged. Record the program again".to_owned())
        }
        None => Some(format!("the program had not finished. {to_its_end}")),
        Some(end) if !matches!(end.exit_code, Some(0 | 130)) && end.signal != Some(SIGINT) => Some(format!(
            "the program failed or was killed, perhaps before it had imported all that it needs. {to_its_end}"
        )),
        _ if first.is_none() => {
            silent("a recording from an earlier memwhy, of a Python before 3.10 or of a run that ended at once")
        }
        _ if !with_software()
            .any(|process| first.is_some_and(|first| process.pid == first.pid) && process.software.complete) =>
        {
            Some(format!("the program ended abruptly, so its last imports are not recorded. {to_its_end}"))
        }
        _ if !unseen.is_empty() => Some(format!(
            "memwhy could not see inside the Python with pid {}. Install memwhy in the program's environment, and record it again",
            units::list(unseen)
        )),
        _ => None,
    }
}

fn is_unaccounted(process: &Process, recording: &Recording) -> bool {
    process.probe.is_some()
        && !recording.processes.iter().any(|other| other.pid == process.pid && other.software.complete)
}

pub fn used_no_gpu(recording: &Recording) -> bool {
    let has_torch = |process: &Process| process.software.modules.iter().any(|module| module == "torch");
    recording.processes.iter().any(has_torch) && recording.processes.iter().all(|process| process.cuda.is_none())
}
