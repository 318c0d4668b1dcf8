use std::collections::BTreeSet;
use std::path::PathBuf;

use memwhy_report::{Cause, units};
use memwhy_system::symbols::demangle;

use super::Fault;
use super::imports::{Imports, Module, Tried};
use crate::elf::{Symbols, each_symbol};
use crate::installer::Installer;
use crate::loader::Lack;
use crate::package::Package;
use crate::requirement::Requirement;
use crate::torch::{Accelerator, Torch, assigned, is_torch_library};
use crate::{Installation, cuda_packages, entries, name_of, read_text};

pub static CAUSE: Cause = Cause {
    name: "mismatched-build",
    mechanism: "Installed packages were built for different PyTorch versions or accelerators.",
    page: "\
A package with native code, such as torchvision or flash-attn, works only with the PyTorch that it was compiled against.
Installers miss much of this: no requirement tells CUDA from ROCm or the CPU, some packages pin no version, and `--no-deps`
checks nothing. The signs are `operator torchvision::nms does not exist`, `undefined symbol: _ZN3c10...` and
`libc10_hip.so: cannot open shared object file`.

## How memwhy decides

`memwhy doctor` compares each package with the PyTorch that would be imported:

- The accelerator and CUDA's major version, from the libraries that its modules need and from its `version.py`.
- The versions of PyTorch that its metadata or conda's record allows.
- The functions of PyTorch that its modules call, against those that the installed libraries have.

It also compares the architectures that PyTorch has kernels for with the machine's cards. The sign of that fault is
`no kernel image is available for execution on the device`.

It is a note where imports still work: a package of plain Python that asks for another version, a CPU build beside a CUDA
PyTorch on a machine with no driver, or NVIDIA's wheels in other versions than PyTorch pins.

## What to change

- Run the command that `doctor` prints. It keeps PyTorch and replaces the other package.
- Install PyTorch and its companions in one command, from one index, so that they are chosen together.
- After an upgrade of PyTorch, compile again what was built from source.
",
};

struct Check<'a> {
    installation: &'a Installation,
    torch: &'a Torch,
    tried: &'a Tried<'a>,
}

pub fn detect(installation: &Installation, imports: &Imports, has_driver: bool) -> Vec<Fault> {
    let Some(torch) = &installation.torch else { return Vec::new() };
    if let Some(fault) = for_another_python(installation, torch) {
        return vec![fault];
    }
    let absent = absent_functions(imports);
    let of_package = |tried| {
        let check = Check { installation, torch, tried };
        (check.accelerator().or_else(|| check.requirement()))
            .or_else(|| check.interface(imports, &absent))
            .or_else(|| check.cuda_minor())
            .or_else(|| check.cpu_only(has_driver))
    };
    imports.packages.iter().filter_map(of_package).chain(pins_of_torch(installation, torch)).collect()
}

impl Check<'_> {
    fn package(&self) -> &Package {
        self.tried.package
    }

    fn is_companion(&self) -> bool {
        self.installation.companions().any(|companion| companion.name == self.package().name)
    }

    fn extends_torch(&self) -> bool {
        self.is_companion() || self.tried.modules.iter().any(|module| module.extends_torch)
    }

    fn source(&self, file: &str) -> Option<String> {
        read_text(self.package().site.join(self.package().name.replace('-', "_")).join(file))
    }

    /// What its version says that it was built for, and that version. The default index strips this from metadata.
    fn declared(&self) -> Option<(Accelerator, String)> {
        let in_source = self.source("version.py").and_then(|source| Some(assigned(&source, "__version__")?.to_owned()));
        let mut versions =
            in_source.into_iter().chain([self.package().version.clone()]).filter(|_| self.extends_torch());
        versions.find_map(|version| Some((Accelerator::of_version(&version)?, version)))
    }

    fn built_for(&self, own: Accelerator, is_problem: bool) -> Fault {
        let (package, torch) = (self.package(), self.torch);
        let summary =
            format!("{} was built for {own}, and torch {} for {}", package.title(), torch.version, torch.accelerator);
        self.with_fix(Fault::new(&CAUSE, is_problem, &package.name, summary), false)
    }

    fn accelerator(&self) -> Option<Fault> {
        let clashes = |own: &Accelerator| !own.loads_with(self.torch.accelerator);
        let linked = self.tried.faulty(|module| {
            let mut needed = module.needed.iter().filter(|_| module.extends_torch || self.is_companion());
            needed.find_map(|name| Some((Accelerator::of_library(name).filter(clashes)?, name.clone())))
        });
        let declared = self.declared().filter(|(own, _)| clashes(own));
        let own = declared.as_ref().or(linked.first().map(|(_, found)| found))?.0;
        let needs = linked.first().map(|(module, (_, name))| format!("{} needs {name}", self.tried.short(module.path)));
        let fault = self.built_for(own, true).shown_by("version", declared.map(|(_, version)| version));
        Some(fault.shown_by("module", needs).because(
            "Its native code needs the libraries of another kind of PyTorch, so it fails to load. Installers let this \
             through, since no requirement names an accelerator.",
        ))
    }

    fn requirement(&self) -> Option<Fault> {
        let (package, torch) = (self.package(), self.torch);
        let versions = [Some(&torch.version), self.installation.package_of(torch).map(|torch| &torch.version)];
        let excludes = |wanted: &Requirement| versions.iter().flatten().all(|version| wanted.excludes(version));
        let wanted = match &package.conda {
            // Conda's recipes overrule the metadata.
            Some(record) => record.requires().find(|wanted| wanted.name == "pytorch" && excludes(wanted))?,
            None => sure_requirement(package, "torch", excludes)?.clone(),
        };
        let summary = format!("{} needs torch{}, and torch is {}", package.title(), wanted.versions, torch.version);
        let fault = Fault::new(&CAUSE, self.extends_torch(), &package.name, summary).because(if self.extends_torch() {
            "Its native code was compiled against another PyTorch. It fails to load, or its operators are missing."
        } else {
            "It has no native code for PyTorch, so it may work, but its authors do not vouch for this version."
        });
        Some(self.with_fix(fault, true))
    }

    fn interface(&self, imports: &Imports, absent: &BTreeSet<String>) -> Option<Fault> {
        // What PyTorch itself has lost is no fault of the package.
        let faulty = self.tried.faulty(|module| {
            let lost =
                module.failures.iter().find(|each| each.lack == Lack::NotFound && is_torch_library(&each.library));
            let function = || {
                torch_functions(module)
                    .intersection(absent)
                    .next()
                    .map(|name| format!("calls {}", demangle(name).trim_end_matches([' ', '&'])))
            };
            lost.map(|failure| format!("needs {}", failure.library))
                .or_else(function)
                .filter(|_| imports.torch_failures.is_empty())
        });
        let (module, lack) = faulty.first()?;
        let summary = format!("{} was built for another PyTorch than {}", self.package().title(), self.torch.version);
        let fault = Fault::new(&CAUSE, true, &self.package().name, summary)
            .shown_by("module", [format!("{} {lack}, which this PyTorch does not have", self.tried.short(module.path))])
            .because("PyTorch's C++ interface changes between releases and builds, so the loader refuses the module.");
        Some(self.with_fix(fault, false))
    }

    /// CUDA's minor versions go together, but some releases of the companions check for the very same.
    fn cuda_minor(&self) -> Option<Fault> {
        let own @ Accelerator::Cuda(_, Some(_)) = self.declared()?.0 else { return None };
        let mut sources =
            ["extension.py", "_extension.py", "_extension/utils.py"].into_iter().filter_map(|file| self.source(file));
        let insists =
            own != self.torch.accelerator && sources.any(|source| source.contains("with different CUDA versions"));
        insists
            .then(|| self.built_for(own, true).because("It compares the two when it is imported, and raises an error."))
    }

    fn cpu_only(&self, has_driver: bool) -> Option<Fault> {
        let differs = self.declared()?.0 == Accelerator::Cpu && self.torch.accelerator != Accelerator::Cpu;
        differs.then(|| {
            self.built_for(Accelerator::Cpu, has_driver)
                .because("It imports, but its operators fail on a GPU's tensors.")
        })
    }

    /// `is_declared`: the package's metadata shows the mismatch, so an installer can find a release without it.
    fn with_fix(&self, fault: Fault, is_declared: bool) -> Fault {
        let (installation, package, release) = (self.installation, self.package(), self.torch.release());
        let index = installation.package_of(self.torch).and_then(|torch| installation.index_of(torch));
        let (installer, own_installer) = (installation.torch_installer(), installation.installer_of(Some(package)));
        let name = package.conda.as_ref().map_or(&package.name, |record| &record.name);
        let anew = |install| [installation.uninstall([package]), vec![install]].concat();
        let commands = match (&installer, companion_version(&package.name, release)) {
            (Installer::Conda { .. }, _) if self.is_companion() || package.conda.is_some() => {
                anew(installer.install(&[name, &format!("pytorch={release}")], None))
            }
            (Installer::Conda { .. }, _) if is_declared => {
                anew(own_installer.install(&[name, &format!("torch=={release}")], None))
            }
            (_, Some(version)) if package.conda.is_none() => {
                vec![installer.replace(&[format!("{name}=={version}")], index.as_deref())]
            }
            _ if is_declared || self.is_companion() || package.conda.is_some() => {
                let specs = [&package.name, &format!("torch=={release}")];
                anew(installer.install(&specs, index.as_deref().filter(|_| self.is_companion())))
            }
            _ => {
                let advice = format!(
                    "Install a wheel of {name} that was made for this PyTorch, or compile it against this one:"
                );
                return fault.mended_by(advice, vec![own_installer.rebuild(package)]);
            }
        };
        fault.mended_by(format!("Install the {} that goes with this PyTorch:", package.name), commands)
    }
}

/// A requirement that is not met on whichever platform this is.
fn sure_requirement<'a>(
    package: &'a Package,
    name: &'a str,
    excludes: impl Fn(&Requirement) -> bool,
) -> Option<&'a Requirement> {
    let all: Vec<_> = package.requirements_of(name).collect();
    all.iter()
        .find(|wanted| excludes(wanted) && (!wanted.is_conditional || all.iter().all(|other| excludes(other))))
        .copied()
}

/// For the releases of PyTorch that each had exactly one.
fn companion_version(name: &str, torch_release: &str) -> Option<String> {
    let numbers: Vec<u32> = torch_release.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
    let (major, minor, patch) = match (name, numbers.as_slice()) {
        ("torchvision", &[1, minor @ 11..=13, patch]) => (0, minor + 1, patch),
        ("torchvision", &[2, 0, patch @ ..=1]) => (0, 15, patch + 1),
        ("torchvision", &[2, minor @ 1..=13, patch]) => (0, minor + 15, patch),
        ("torchaudio", &[1, minor @ 8..=13, patch]) => (0, minor, patch),
        ("torchaudio", &[2, 0, patch @ ..=1]) => (2, 0, patch + 1),
        ("torchaudio", &[2, minor @ 1..=11, patch]) => (2, minor, patch),
        _ => return None,
    };
    Some(format!("{major}.{minor}.{patch}"))
}

/// Those in PyTorch's namespaces and its C interface that the module cannot load without.
fn torch_functions(module: &Module) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    if module.extends_torch && module.failures.is_empty() {
        each_symbol(module.path, Symbols::Required, |name| {
            // After the mangling's prefix come a method's qualifiers, then the outermost namespace.
            let scope = ["_ZN", "_ZTVN", "_ZTIN"].iter().find_map(|start| name.strip_prefix(start));
            let scope = scope.map(|scope| scope.trim_start_matches(['K', 'R', 'O']));
            let is_cpp = scope
                .is_some_and(|scope| ["3c10", "2at", "5torch", "6caffe2"].iter().any(|each| scope.starts_with(each)));
            if is_cpp || name.starts_with("aoti_torch_") || name.starts_with("torch_") {
                names.insert(name.to_owned());
            }
        });
    }
    names
}

/// What any module calls and no library that could be loaded with it defines.
fn absent_functions(imports: &Imports) -> BTreeSet<String> {
    let modules = || imports.packages.iter().flat_map(|tried| &tried.modules).filter(|module| module.extends_torch);
    let mut absent: BTreeSet<String> = modules().flat_map(torch_functions).collect();
    let libraries: BTreeSet<&PathBuf> = modules().flat_map(|module| module.loaded.paths()).collect();
    let (torchs, others): (Vec<_>, Vec<_>) = libraries.into_iter().partition(|path| is_torch_library(name_of(path)));
    for path in torchs.into_iter().chain(others) {
        if !absent.is_empty()
            && !each_symbol(path, Symbols::Defined, |name| _ = absent.remove(name))
            && is_torch_library(name_of(path))
        {
            absent.clear();
        }
    }
    absent
}

/// A folder of packages that was copied or shared between Pythons.
fn for_another_python(installation: &Installation, torch: &Torch) -> Option<Fault> {
    let cores: Vec<_> =
        entries(&torch.folder).into_iter().filter(|path| name_of(path).starts_with("_C.cpython-")).collect();
    let core = cores
        .first()
        .filter(|_| cores.iter().all(|path| installation.python.native_module(name_of(path)).is_none()))?;
    let (major, minor) = installation.python.version;
    let summary = format!("torch {} was built for another Python than {major}.{minor}", torch.version);
    let commands = installation.package_of(torch).map(|package| installation.reinstall(package));
    let fault = Fault::new(&CAUSE, true, "torch", summary)
        .shown_by("module", [core.display().to_string()])
        .because("Python passes over a native module that has another version in its name, so `import torch` fails.");
    Some(fault.mended_by("Install it with this Python:", commands.into_iter().collect()))
}

fn pins_of_torch(installation: &Installation, torch: &Torch) -> Option<Fault> {
    let own = installation.package_of(torch).filter(|package| package.conda.is_none())?;
    let pinned = installation.packages.iter().filter(|package| package.site == own.site);
    let pinned = pinned.filter(|package| package.name == "triton" || cuda_packages::cuda_major(package).is_some());
    let unmet: Vec<_> = pinned
        .filter_map(|package| {
            Some((package, sure_requirement(own, &package.name, |wanted| wanted.excludes(&package.version))?))
        })
        .collect();
    let specs: Vec<_> = unmet.iter().map(|(_, wanted)| wanted.spec()).collect();
    let found = units::list(unmet.iter().map(|(package, _)| package.title()));
    (!unmet.is_empty()).then(|| {
        Fault::new(&CAUSE, false, "torch", format!("torch {} was built with {}", torch.version, units::list(&specs)))
            .shown_by("installed", [found])
            .because("Another package, or a choice of yours, replaced what PyTorch pins. A newer version often works.")
            .mended_by("Unless that was meant, go back:", vec![installation.torch_installer().install(&specs, None)])
    })
}
