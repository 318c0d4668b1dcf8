//! What the loader would do if each package's native modules were imported.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::loader::{Failure, Lack, Loaded, Loader};
use crate::package::Package;
use crate::torch::{Torch, is_torch_library};
use crate::{Installation, entries, name_of, read_text};

pub struct Imports<'a> {
    /// After `import torch`.
    pub with_torch: Loaded,
    pub torch_failures: Vec<Failure>,
    /// All but PyTorch's own.
    pub packages: Vec<Tried<'a>>,
}

pub struct Tried<'a> {
    pub package: &'a Package,
    pub modules: Vec<Module<'a>>,
}

pub struct Module<'a> {
    pub path: &'a Path,
    /// It is linked against PyTorch.
    pub extends_torch: bool,
    /// What it needs directly.
    pub needed: Vec<String>,
    pub loaded: Loaded,
    pub failures: Vec<Failure>,
}

impl<'a> Imports<'a> {
    pub fn try_all(installation: &'a Installation, loader: &Loader) -> Self {
        let mut with_torch = loader.at_start.clone();
        let torch = installation.torch.as_ref();
        let torch_failures = torch.map(|torch| import_torch(installation, torch, loader, &mut with_torch));
        let seen_by_python = installation.packages.iter().filter(|&package| {
            package.name != "torch"
                && package.site.is_absolute()
                && installation.package(&package.name).is_some_and(|first| std::ptr::eq(first, package))
        });
        let try_module = |package: &Package, path: &'a PathBuf| {
            let elf = path.starts_with(&package.site).then(|| loader.elf(path))??;
            let extends_torch = elf.needed.iter().any(|name| is_torch_library(name));
            // Other libraries are opened by code that may well expect them to fail: plug-ins, back ends.
            if !extends_torch && installation.python.native_module(name_of(path)).is_none() {
                return None;
            }
            let mut loaded = if extends_torch { &with_torch } else { &loader.at_start }.clone();
            let failures = loader.load(&mut loaded, path, &[]);
            Some(Module { path, extends_torch, needed: elf.needed.clone(), loaded, failures })
        };
        let packages = seen_by_python
            .map(|package| Tried {
                package,
                modules: package.native_files().filter_map(|path| try_module(package, path)).collect(),
            })
            .collect();
        Self { with_torch, torch_failures: torch_failures.unwrap_or_default(), packages }
    }
}

fn import_torch(installation: &Installation, torch: &Torch, loader: &Loader, loaded: &mut Loaded) -> Vec<Failure> {
    let start = torch.folder.join("__init__.py");
    let preloads = read_text(&start).is_some_and(|source| source.contains("_preload_cuda"));
    let mut preloadable = Vec::new();
    for site in installation.python.path.iter().filter(|_| preloads) {
        preloadable.extend(
            entries(&site.join("nvidia")).iter().chain([&site.join("cusparselt")]).map(|part| part.join("lib")),
        );
    }
    // PyTorch for ROCm may take its libraries from wheels as well, through a module of its own.
    if torch.folder.join("_rocm_init.py").exists() {
        let wheels = installation.packages.iter().filter(|package| package.name.starts_with("rocm"));
        preloadable.extend(wheels.flat_map(Package::native_files).filter_map(|file| Some(file.parent()?.to_owned())));
        preloadable.dedup();
    }
    let is_core = |path: &Path| {
        installation.python.native_module(name_of(path)) == Some("_C") && path.parent() == Some(&torch.folder)
    };
    let global_deps = torch.folder.join("lib/libtorch_global_deps.so");
    let listed = installation.package_of(torch).into_iter().flat_map(Package::native_files).cloned();
    let mut entry_points: Vec<PathBuf> =
        listed.chain(entries(&torch.folder)).filter(|path| is_core(path) || *path == global_deps).collect();
    entry_points.extend(global_deps.exists().then(|| global_deps.clone()));
    entry_points.sort_by_key(|path| *path != global_deps);
    entry_points.dedup();
    let mut failures = Vec::new();
    for path in entry_points {
        if !path.exists() {
            failures.push(Failure {
                library: name_of(&path).to_owned(),
                needed_by: start.clone(),
                lack: Lack::NotFound,
            });
        }
        failures.extend(loader.load(loaded, &path, &preloadable));
    }
    // Whatever keeps PyTorch's own libraries from loading is no fault of the packages that need them.
    for path in entries(&torch.folder.join("lib")).iter().filter(|path| is_torch_library(name_of(path))) {
        if loaded.path_of(name_of(path)).is_none() {
            loader.load(loaded, path, &preloadable);
        }
    }
    failures
}

impl<'a> Tried<'a> {
    /// The modules with a fault, but for those that have a twin without one: some packages ship a module for each
    /// version of a dependency or each accelerator, and pick one at run time.
    pub fn faulty<T>(&self, mut fault: impl FnMut(&Module<'a>) -> Option<T>) -> Vec<(&Module<'a>, T)> {
        let mut twins: BTreeMap<String, Vec<&Module>> = BTreeMap::new();
        for module in &self.modules {
            let words = ["cpu", "cuda", "rocm", "hip", "xpu"];
            let path = module.path.to_string_lossy().replace(|letter: char| letter.is_ascii_digit(), "");
            twins.entry(words.iter().fold(path, |path, word| path.replace(word, ""))).or_default().push(module);
        }
        let faults = twins.into_values().filter_map(|twins| {
            twins.into_iter().map(|module| Some((module, fault(module)?))).collect::<Option<Vec<_>>>()
        });
        faults.flatten().collect()
    }

    /// `torchvision/_C.so`.
    pub fn short(&self, path: &Path) -> String {
        path.strip_prefix(&self.package.site).unwrap_or(path).display().to_string()
    }
}
