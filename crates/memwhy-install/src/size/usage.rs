//! Decides what can go. Whatever is in doubt stays.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use memwhy_report::units::MIB;
use memwhy_system::packages::normalise;

use super::disk::{Disk, Entry};
use super::evidence::Evidence;
use super::libraries::Reach;
use super::mentions::Mentions;
use crate::elf::{Symbols, each_symbol};
use crate::package::{Package, is_library_name};
use crate::{Installation, name_of};

const SMALLEST_TO_LIST: u64 = MIB;
const INSTALLERS: [&str; 6] = ["pip", "uv", "conda", "mamba", "micromamba", "memwhy"];

#[derive(Clone)]
pub enum Standing {
    /// Imported, or loaded from.
    Used,
    /// The run may well depend on it all the same.
    Needed(String),
    /// Unused for all that is known, which is not enough.
    Spared(String),
    /// Unused, but an imported package may test whether it is there, most likely for an optional feature.
    TestedFor(String),
    Unused,
}

impl Standing {
    pub fn is_used(&self) -> bool {
        matches!(self, Self::Used | Self::Needed(_))
    }

    pub fn can_go(&self) -> bool {
        matches!(self, Self::Unused)
    }

    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Needed(reason) | Self::Spared(reason) | Self::TestedFor(reason) => Some(reason),
            _ => None,
        }
    }
}

pub struct Usage<'a> {
    /// One for each of the installation's packages.
    pub standings: Vec<Standing>,
    /// In packages that stay.
    pub spare_libraries: Vec<&'a Entry>,
    pub on_demand_bytes: u64,
}

/// `torch` for `torch/__init__.py` and `torch.nn` for all in `torch/nn`, as the recording cuts names.
fn module_of(package: &Package, file: &Path) -> Option<String> {
    // Some of conda's packages have modules and no Python metadata.
    let site = Some(package.site.as_path()).filter(|site| site.is_absolute());
    let site = site.or_else(|| file.ancestors().find(|folder| folder.ends_with("site-packages")))?;
    let mut parts = file.strip_prefix(site).ok()?.iter();
    let mut next = || Some(parts.next()?.to_str()?.split('.').next()?.to_owned());
    let top = next().filter(|top| !top.contains('-') && top != "__pycache__")?;
    Some(match next().filter(|second| second != "__init__") {
        Some(second) => format!("{top}.{second}"),
        None => top,
    })
}

/// Its own and its modules', normalised. A namespace such as `google` is many packages', so its parts are named.
fn names_of(package: &Package) -> BTreeSet<String> {
    let code = package.files.iter().filter(|file| is_python(file) || is_library_name(name_of(file)));
    let modules: BTreeSet<String> = code.filter_map(|file| module_of(package, file)).collect();
    let outermost =
        modules.iter().filter(|module| module.split_once('.').is_none_or(|(top, _)| !modules.contains(top)));
    outermost.chain([&package.name]).map(|name| normalise(name)).collect()
}

/// A package's tests look for all kinds of others.
fn is_test(package: &Package, file: &Path) -> bool {
    let parts = file.strip_prefix(&package.site).into_iter().flatten();
    parts.skip(1).any(|part| ["test", "tests", "testing"].iter().any(|name| part == *name))
}

fn is_python(file: &Path) -> bool {
    file.extension().is_some_and(|end| end == "py" || end == "pyc")
}

struct Judge<'a> {
    installation: &'a Installation,
    evidence: &'a Evidence<'a>,
    mentions: Mentions<'a>,
    standings: Vec<Standing>,
}

impl<'a> Usage<'a> {
    pub fn judge(installation: &'a Installation, disk: &'a Disk, evidence: &'a Evidence) -> Self {
        let mut judge = Judge { installation, evidence, mentions: Mentions::default(), standings: Vec::new() };
        evidence.own_files.iter().for_each(|file| judge.mentions.scan_own(file));
        let used: Vec<bool> = installation.packages.iter().map(|package| judge.note_use(package)).collect();
        let first_look = |(package, used)| if used { Standing::Used } else { judge.of_unimported(package, disk) };
        judge.standings = installation.packages.iter().zip(used).map(first_look).collect();

        let mut reach = Reach::new(disk, evidence);
        let libraries = || disk.files.iter().filter(|file| !file.is_link && is_library_name(name_of(&file.path)));
        let mut roots: Vec<&Entry> = libraries().filter(|file| evidence.has_loaded(&file.path)).collect();
        roots.extend(judge.mentions.libraries.keys().flat_map(|name| reach.named(name)));
        for file in roots.into_iter().flat_map(|file| reach.add(file, true)) {
            judge.keep(file.owner, || Standing::Needed(format!("{} can be loaded on demand", name_of(&file.path))));
        }
        // What stays must stay whole enough to be imported and run, which may make more stay.
        loop {
            let before = judge.count_unused();
            judge.keep_what_kept_packages_need();
            let stays = |file: &&Entry| file.owner.is_some_and(|owner| !judge.standings[owner].can_go());
            let entry_points: Vec<_> =
                disk.files.iter().filter(stays).filter(|file| judge.is_entry_point(file)).collect();
            for file in entry_points.into_iter().flat_map(|file| reach.add(file, false)) {
                judge.keep(file.owner, || {
                    Standing::Spared(format!("a package that stays needs {}", name_of(&file.path)))
                });
            }
            if judge.count_unused() == before {
                break;
            }
        }
        // In a package that was not imported, what the run loaded says nothing about what belongs together.
        let in_used = |file: &&Entry| file.owner.is_some_and(|owner| matches!(judge.standings[owner], Standing::Used));
        let unloaded = libraries().filter(in_used).filter(|file| !evidence.has_loaded(&file.path));
        let (on_demand, spare): (Vec<_>, Vec<_>) = unloaded.partition(|file| reach.has(file));
        Self {
            spare_libraries: spare.into_iter().filter(|file| file.counted >= SMALLEST_TO_LIST).collect(),
            on_demand_bytes: on_demand.iter().map(|file| file.counted).sum(),
            standings: judge.standings,
        }
    }

    pub fn can_go(&self, file: &Entry) -> bool {
        file.owner.is_some_and(|owner| self.standings[owner].can_go())
            || self.spare_libraries.iter().any(|&spare| std::ptr::eq(spare, file))
    }
}

impl<'a> Judge<'a> {
    /// Whether the run imported or loaded any of it. Reads the source that may have run.
    fn note_use(&mut self, package: &'a Package) -> bool {
        let evidence = self.evidence;
        let mut is_used = package.native_files().any(|file| evidence.has_loaded(file));
        for file in &package.files {
            if module_of(package, file).is_some_and(|module| evidence.modules.contains(module.as_str()))
                || evidence.has_run(file)
            {
                is_used = true;
                if file.extension().is_some_and(|end| end == "py")
                    && (!is_test(package, file) || evidence.has_run(file))
                {
                    self.mentions.scan_installed(file, &package.name);
                }
            }
        }
        is_used
    }

    fn of_unimported(&self, package: &Package, disk: &Disk) -> Standing {
        let (evidence, mentions) = (self.evidence, &self.mentions);
        let names = names_of(package);
        let commands = || package.files.iter().filter(|file| is_command(file)).map(|file| name_of(file));
        let is_in_command =
            |word: &&str| names.contains(&normalise(word)) || commands().any(|name| name == name_of(Path::new(word)));
        let is_python_package = package.site.is_absolute();
        let is_elsewhere = || disk.roots.iter().all(|root| !package.metadata.starts_with(root));
        let needed =
            (evidence.commands.iter().copied().find(is_in_command).map(|word| format!("the run started `{word}`")))
                .or_else(|| {
                    names.iter().find_map(|name| Some(format!("{} looks for it by name", mentions.packages.get(name)?)))
                })
                .or_else(|| {
                    commands().find_map(|name| Some(format!("{} may run its `{name}`", mentions.commands.get(name)?)))
                });
        let spared = match () {
            () if INSTALLERS.contains(&package.name.as_str()) => "the commands need it",
            () if let Some(reason) = needed => return Standing::Needed(reason),
            () if names.iter().any(|name| mentions.imports.contains(name)) => {
                "the program has an import of it that did not run"
            }
            () if is_python_package && !evidence.knows(package) => {
                "it was not installed, in this version, when the run was recorded"
            }
            () if package
                .files
                .iter()
                .any(|file| name_of(file).ends_with(".pth") && file.parent() == Some(&package.site)) =>
            {
                "it takes part in Python's start"
            }
            () if !package.files.iter().any(|file| is_python(file) || is_library_name(name_of(file))) => {
                "it has no code, and a recording does not show what data was read"
            }
            () if is_elsewhere() || !self.is_this_environments(package) => {
                "it is outside this environment, or installed twice"
            }
            () if package.conda.is_none() && !package.metadata.join("RECORD").exists() => {
                "it has no list of files to uninstall it by"
            }
            () => {
                let tester = names.iter().find_map(|name| mentions.tested_for.get(name));
                return tester
                    .map_or(Standing::Unused, |who| Standing::TestedFor(format!("{who} tests whether it is there")));
            }
        };
        Standing::Spared(spared.to_owned())
    }

    /// An installer would remove the first of a name, and none from outside its environment.
    fn is_this_environments(&self, package: &Package) -> bool {
        let python = &self.installation.python;
        let is_only_one = self.installation.packages.iter().filter(|other| other.name == package.name).count() == 1;
        is_only_one && (!python.is_environment() || package.metadata.starts_with(&python.prefix))
    }

    fn is_entry_point(&self, file: &Entry) -> bool {
        let name = name_of(&file.path);
        // A module may be named like a library.
        let starts_module = |module| {
            let (start, mut found) = (format!("PyInit_{module}"), false);
            each_symbol(&file.path, Symbols::Defined, |symbol| found |= symbol == start);
            found
        };
        self.installation.python.native_module(name).is_some()
            || is_command(&file.path)
            || !self.evidence.has_loaded(&file.path)
                && name.split_once('.').is_some_and(|(module, ending)| {
                    is_library_name(name) && ending.ends_with("so") && starts_module(module)
                })
    }

    fn keep(&mut self, index: Option<usize>, standing: impl FnOnce() -> Standing) {
        if let Some(known) = index.map(|index| &mut self.standings[index]).filter(|known| known.can_go()) {
            *known = standing();
        }
    }

    fn count_unused(&self) -> usize {
        self.standings.iter().filter(|standing| standing.can_go()).count()
    }

    fn keep_what_kept_packages_need(&mut self) {
        let packages = &self.installation.packages;
        let unused = || packages.iter().enumerate().filter(|&(index, _)| self.standings[index].can_go());
        let by_file: HashMap<_, _> = unused()
            .flat_map(|(index, package)| package.files.iter().map(move |file| (file.as_os_str(), index)))
            .collect();
        // It checks a package's whole tree of requirements.
        let checks_requirements = self.evidence.modules.contains("pkg_resources");
        let mut kept = Vec::new();
        for (package, standing) in packages.iter().zip(&self.standings).filter(|(_, standing)| !standing.can_go()) {
            // Uninstalling one would take the other's file.
            let shared =
                package.files.iter().filter_map(|file| by_file.get(file.as_os_str()).filter(|_| matters(file)));
            kept.extend(
                shared.map(|&index| (index, Standing::Spared(format!("it shares files with {}", package.name)))),
            );
            // The run shows which of an imported package's requirements it can do without, but not of any other's.
            let was_tried = matches!(standing, Standing::Used) && !checks_requirements;
            let wheels = package.requires.iter().filter(|wanted| wanted.only_for_extra.is_none() && !was_tried);
            let of_conda: Vec<_> = package.conda.iter().flat_map(|record| record.requires()).collect();
            let is_required = |other: &Package| {
                wheels.clone().any(|wanted| wanted.name == other.name)
                    || !(was_tried && other.site.is_absolute())
                        && other
                            .conda
                            .as_ref()
                            .is_some_and(|record| of_conda.iter().any(|wanted| wanted.name == record.name))
            };
            let required = unused().filter(|(_, other)| is_required(other));
            kept.extend(required.map(|(index, _)| (index, Standing::Spared(format!("{} requires it", package.name)))));
        }
        kept.into_iter().for_each(|(index, standing)| self.keep(Some(index), || standing));
    }
}

fn is_command(file: &Path) -> bool {
    file.parent().is_some_and(|folder| name_of(folder) == "bin")
}

/// A namespace's empty `__init__.py` comes with each of its packages, and Python does without it.
fn matters(file: &Path) -> bool {
    !name_of(file).ends_with(".pyc") && file.metadata().is_ok_and(|about| about.len() > 0)
}
