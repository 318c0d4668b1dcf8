use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use memwhy_report::shell::quoted;
use memwhy_report::{Cause, units};

use super::Fault;
use super::imports::{Imports, Tried};
use crate::installer::Installer;
use crate::loader::{Failure, Lack};
use crate::package::Package;
use crate::torch::is_torch_library;
use crate::{Installation, name_of, read_text};

pub static CAUSE: Cause = Cause {
    name: "missing-library",
    mechanism: "A native module needs a library that the loader will not find.",
    page: "\
The import fails with `libcudnn.so.9: cannot open shared object file`, or with `version 'GLIBCXX_3.4.30' not found` if the
library is too old. A package was removed or never installed, an installation was interrupted, or the image lacks a system
library.

## How memwhy decides

`memwhy doctor` follows each native module's needs as the loader does: `RPATH`, `LD_LIBRARY_PATH`, `RUNPATH`, `ld.so.cache`
and the system's folders. For PyTorch it adds the `nvidia` wheels that PyTorch preloads.

It is a problem if `import torch` would fail, if an installed file is gone or cut short, or if a package cannot do without
the module: its `__init__.py` imports it, or none of its main modules loads. Any other module may be an optional part, and
gives a note. The driver's libraries, plug-ins, and libraries that an installed package ships and may preload are not reported.

## What to change

- Run the command that `doctor` prints. It reinstalls the package that lost the file, or installs the one that has it.
- If the library is on the machine in a folder of its own, add that folder to `LD_LIBRARY_PATH`.
",
};

/// They come with the driver, so a machine with no GPU rightly lacks them.
const DRIVER_LIBRARIES: [&str; 4] = ["libcuda.so", "libnvidia-", "libnvcuvid.so", "libnvoptix.so"];

/// Those that slim images most often lack, with their Debian packages.
const SYSTEM_LIBRARIES: [(&str, &str); 11] = [
    ("libavutil.so.57", "ffmpeg"),
    ("libGL.so.1", "libgl1"),
    ("libglib-2.0.so.0", "libglib2.0-0"),
    ("libgthread-2.0.so.0", "libglib2.0-0"),
    ("libgomp.so.1", "libgomp1"),
    ("libibverbs.so.1", "libibverbs1"),
    ("libnuma.so.1", "libnuma1"),
    ("libsndfile.so.1", "libsndfile1"),
    ("libstdc++.so.6", "libstdc++6"),
    ("libtbb.so.12", "libtbb12"),
    ("libxcb.so.1", "libxcb1"),
];

struct Search<'a> {
    installation: &'a Installation,
    /// Who installed a library of each name, and where.
    shipped: HashMap<&'a str, Vec<(&'a Package, &'a PathBuf)>>,
}

pub fn detect(installation: &Installation, imports: &Imports) -> Vec<Fault> {
    let mut search = Search { installation, shipped: HashMap::new() };
    for package in &installation.packages {
        package.native_files().for_each(|path| search.shipped.entry(name_of(path)).or_default().push((package, path)));
    }
    let of_torch = installation.torch.as_ref().filter(|_| !imports.torch_failures.is_empty()).map(|torch| {
        let failures: Vec<_> = imports.torch_failures.iter().collect();
        let summary = format!("`import torch` will fail: {}", lacks(&failures));
        search.explain(
            Fault::new(&CAUSE, true, "torch", summary),
            installation.package_of(torch),
            &torch.site,
            &failures,
        )
    });
    of_torch.into_iter().chain(imports.packages.iter().filter_map(|tried| search.in_package(tried, imports))).collect()
}

fn lacks(failures: &[&Failure]) -> String {
    const MOST_NAMED: usize = 3;
    let mut lacks: Vec<String> = Vec::new();
    for Failure { library, lack, .. } in failures.iter().copied() {
        let text = match lack {
            Lack::NotFound => format!("{library} is missing"),
            Lack::Cut(_) => format!("{library} is cut short"),
            Lack::Version(..) => format!("{library} is too old"),
        };
        if !lacks.contains(&text) {
            lacks.push(text);
        }
    }
    let more = lacks.len().saturating_sub(MOST_NAMED);
    units::list(lacks.into_iter().take(MOST_NAMED).chain((more > 0).then(|| format!("{more} more cannot be loaded"))))
}

/// Whether the package is of little use without these modules. Any one of several may be an optional back end.
fn is_essential(tried: &Tried, faulty: &[&Path]) -> bool {
    let is_module = |path: &&Path| !name_of(path).starts_with("lib");
    let depth = |path: &Path| path.strip_prefix(&tried.package.site).map_or(0, |path| path.iter().count());
    let modules = || tried.modules.iter().map(|module| module.path).filter(is_module);
    let top = modules().map(depth).min();
    let is_always_imported = |path: &Path| {
        let name = name_of(path).split('.').next().unwrap_or_default();
        let source = read_text(path.with_file_name("__init__.py")).unwrap_or_default();
        let mut imports = source.lines().filter(|line| line.starts_with("import ") || line.starts_with("from "));
        depth(path) == 2 && imports.any(|line| line.split([' ', '.', ',']).any(|word| word == name))
    };
    let is_core = top.is_some_and(|top| top <= 2)
        && modules().filter(|path| Some(depth(path)) == top).all(|path| faulty.contains(&path));
    is_core
        || top.is_some() && modules().all(|path| faulty.contains(&path))
        || faulty.iter().any(|path| is_always_imported(path))
}

impl<'a> Search<'a> {
    fn in_package(&self, tried: &Tried, imports: &Imports) -> Option<Fault> {
        let counts = |failure: &&Failure| {
            let name = failure.library.as_str();
            let is_torchs = imports.torch_failures.iter().any(|known| known.library == name)
                || is_torch_library(name) && self.installation.torch.is_some();
            let may_be_preloaded = failure.lack == Lack::NotFound
                && self.damaged(failure, Some(tried.package)).is_none_or(|owner| owner.name != tried.package.name)
                && self.shipped.get(name).is_some_and(|copies| copies.iter().any(|(_, path)| path.exists()));
            !is_torchs && !may_be_preloaded && !DRIVER_LIBRARIES.iter().any(|start| name.starts_with(start))
        };
        let faulty = tried.faulty(|module| {
            Some(module.failures.iter().filter(counts).cloned().collect::<Vec<_>>()).filter(|all| !all.is_empty())
        });
        let failures: Vec<&Failure> = faulty.iter().flat_map(|(_, failures)| failures).collect();
        let (package, (first, _)) = (tried.package, faulty.first()?);
        let is_problem = is_essential(tried, &faulty.iter().map(|(module, _)| module.path).collect::<Vec<_>>())
            || failures.iter().any(|failure| self.damaged(failure, Some(package)).is_some())
            || !self.absent_requirements(package).is_empty();
        let others = if faulty.len() > 1 { format!(" and {} more", faulty.len() - 1) } else { String::new() };
        let summary =
            format!("{} cannot load {}{others}: {}", package.title(), tried.short(first.path), lacks(&failures));
        let mut fault = self.explain(
            Fault::new(&CAUSE, is_problem, &package.name, summary),
            Some(package),
            &package.site,
            &failures,
        );
        if !is_problem {
            fault.why += " The package's other modules load, so this may be a part that you do not use.";
        }
        Some(fault)
    }

    /// The package that installed the library, if its file is gone or broken.
    fn damaged(&self, failure: &Failure, asker: Option<&Package>) -> Option<&'a Package> {
        let copies = self.shipped.get(failure.library.as_str())?.iter();
        let broken = copies.filter(|(_, path)| match &failure.lack {
            Lack::NotFound => crate::elf::Elf::read(path).is_none(),
            Lack::Cut(cut) => cut.canonicalize().ok() == path.canonicalize().ok(),
            Lack::Version(..) => false,
        });
        // Conda's pytorch links to the files of its libtorch.
        let rank = |(owner, path): &&(&Package, &PathBuf)| {
            (path.is_symlink(), asker.is_none_or(|asker| asker.name != owner.name))
        };
        Some(broken.min_by_key(rank)?.0)
    }

    /// What the package asks for and is not installed, where that could bring libraries.
    fn absent_requirements(&self, package: &Package) -> Vec<String> {
        let installation = self.installation;
        if let Some(record) = &package.conda {
            let present = || installation.packages.iter().filter_map(|package| package.conda.as_ref());
            let libtorch = present().filter(|other| other.name == "libtorch" && record.name == "pytorch");
            let wanted = libtorch.chain([record]).flat_map(|record| record.requires());
            let absent = wanted
                .filter(|wanted| !wanted.name.starts_with("__") && present().all(|other| other.name != wanted.name));
            return absent.map(|wanted| wanted.spec().replace("==", "=")).collect();
        }
        let has_libraries = |name: &str| name == "torch" || name == "cuda-toolkit" || name.starts_with("nvidia-");
        let mut absent = Vec::new();
        for wanted in
            package.requires.iter().filter(|wanted| wanted.only_for_extra.is_none() && has_libraries(&wanted.name))
        {
            match installation.package(&wanted.name) {
                None => absent.push(wanted.spec()),
                Some(present) => {
                    let by_extra = present
                        .requires
                        .iter()
                        .filter(|each| each.only_for_extra.as_ref().is_some_and(|extra| wanted.extras.contains(extra)));
                    absent.extend(
                        by_extra.filter(|each| installation.package(&each.name).is_none()).map(|each| each.spec()),
                    );
                }
            }
        }
        absent
    }

    fn explain(&self, fault: Fault, package: Option<&Package>, site: &Path, failures: &[&Failure]) -> Fault {
        let installation = self.installation;
        let installer = installation.installer_of(package);
        let first = failures[0];
        let asker = first.needed_by.canonicalize().unwrap_or_else(|_| first.needed_by.clone());
        let asker = asker.strip_prefix(site).unwrap_or(&asker).display();
        let fault = match &first.lack {
            Lack::NotFound => fault.shown_by("module", [format!("{asker} needs {}", first.library)]),
            Lack::Cut(_) => fault.shown_by("file", [asker.to_string()]),
            Lack::Version(found, version) => {
                fault.shown_by("module", [format!("{asker} needs {version}, which {} lacks", found.display())])
            }
        };
        let damaged: Vec<_> = failures.iter().filter_map(|failure| self.damaged(failure, package)).collect();
        let absent = package.map(|package| self.absent_requirements(package)).unwrap_or_default();
        let absent: Vec<_> = absent.into_iter().collect::<BTreeSet<_>>().into_iter().collect();
        if !damaged.is_empty() || !absent.is_empty() {
            let owners: BTreeSet<_> = damaged.iter().map(|owner| &owner.name).collect();
            let mut commands: Vec<_> = damaged
                .iter()
                .map(|owner| installation.reinstall(owner))
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect();
            let mut why = Vec::new();
            why.extend(
                (!owners.is_empty())
                    .then(|| format!("Files that came with {} are gone or damaged.", units::list(owners))),
            );
            if !absent.is_empty() {
                why.push("Packages that it requires are not installed.".to_owned());
                commands.push(installer.install(&absent, None));
            }
            return fault.because(why.join(" ")).mended_by("Put back what is missing:", commands);
        }
        if let Lack::Version(..) = first.lack {
            let fault = fault
                .because("It was built on a newer system than this, or an older copy of the library is found first.");
            let conda = installation.package("python").filter(|_| first.library.starts_with("libstdc++"));
            return match (conda, package) {
                (Some(python), _) => {
                    let command = installation.installer_of(Some(python)).install(&["libstdcxx-ng>=14"], None);
                    fault.mended_by("Upgrade the environment's C++ library:", vec![command])
                }
                (_, Some(package)) if package.name != "torch" => fault.mended_by(
                    "Use a newer base image, or compile the package here:",
                    vec![installer.rebuild(package)],
                ),
                _ => fault.mended_by("Use a newer base image, or take the older copy off LD_LIBRARY_PATH.", Vec::new()),
            };
        }
        self.look_elsewhere(fault, package, &installer, failures)
    }

    fn look_elsewhere(
        &self,
        fault: Fault,
        package: Option<&Package>,
        installer: &Installer,
        failures: &[&Failure],
    ) -> Fault {
        let name = failures[0].library.as_str();
        let shipped =
            self.shipped.get(name).into_iter().flatten().filter_map(|(_, path)| Some(path.parent()?.to_owned()));
        let mut folders = shipped.chain([self.installation.python.prefix.join("lib"), "/usr/local/cuda/lib64".into()]);
        if let Some(folder) = folders.find(|folder| folder.join(name).exists()) {
            let command = format!("export LD_LIBRARY_PATH={}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}", quoted(&folder));
            let fault = fault.because(format!("{name} is in {}, where the loader does not look.", folder.display()));
            return fault.mended_by("Add that folder to its path:", vec![command]);
        }
        let fault =
            fault.because("No installed package has it, and it is in none of the folders that the loader searches.");
        let known =
            SYSTEM_LIBRARIES.iter().filter(|(library, _)| failures.iter().any(|failure| failure.library == *library));
        let from_system: Vec<_> = known.map(|(_, package)| *package).collect::<BTreeSet<_>>().into_iter().collect();
        match package {
            _ if !from_system.is_empty() => fault.mended_by(
                "Install it from the system. On Debian or Ubuntu:",
                vec![format!("apt-get install -y {}", from_system.join(" "))],
            ),
            _ if is_torch_library(name) && self.installation.torch.is_none() => {
                fault.mended_by("Install PyTorch:", vec![installer.install(&["torch"], None)])
            }
            Some(package) if package.name == "torch" || package.conda.is_some() => {
                fault.mended_by("Install the package again:", vec![self.installation.reinstall(package)])
            }
            _ => {
                let advice = "If it is on this machine, add its folder to LD_LIBRARY_PATH. If not, install the system's package \
                              that has it, which on Debian or Ubuntu this names:";
                fault.mended_by(advice, vec![format!("apt-file search {}", quoted(name))])
            }
        }
    }
}
