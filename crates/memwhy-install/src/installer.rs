//! Commands for the installer in use. Each names the environment, so it can be pasted into any shell.

use std::ffi::OsStr;

use memwhy_report::shell::{quoted, words};

use crate::package::Package;
use crate::torch::Torch;
use crate::{Installation, conda, read_text};

/// The part of PyTorch's own index that holds one kind of build: `cpu`, `cu126`, `rocm6.4`.
pub fn pytorch_index(build: &str) -> String {
    format!("https://download.pytorch.org/whl/{build}")
}

#[derive(Clone, PartialEq)]
pub enum Installer {
    Pip { python: String },
    Uv { python: String },
    Conda { tool: &'static str, place: String, channel: Option<String> },
}

impl Installation {
    /// The one that installed this package.
    pub(crate) fn installer_of(&self, package: Option<&Package>) -> Installer {
        if let Some(record) = package.and_then(|package| package.conda.as_ref()) {
            let (prefix, channel) = (&self.python.prefix, record.channel().map(quoted));
            return Installer::Conda { tool: conda::tool(prefix), place: quoted(prefix), channel };
        }
        let made_by_uv =
            || read_text(self.python.prefix.join("pyvenv.cfg")).is_some_and(|text| text.contains("\nuv ="));
        let uses_uv = match package.map(|package| package.installed_by.as_str()) {
            Some("uv") => true,
            _ => self.package("pip").is_none() && made_by_uv(),
        };
        let python = quoted(&self.python.executable);
        if uses_uv { Installer::Uv { python } } else { Installer::Pip { python } }
    }

    pub(crate) fn torch_installer(&self) -> Installer {
        self.installer_of(self.torch.as_ref().and_then(|torch| self.package_of(torch)))
    }

    /// The index that a package came from, unless that is the default one, which takes no version with a `+`.
    pub(crate) fn index_of(&self, package: &Package) -> Option<String> {
        let tag = package.version.split_once('+')?.1;
        let is_official = ["cu", "rocm", "cpu", "xpu"]
            .iter()
            .filter_map(|kind| tag.strip_prefix(kind))
            .any(|number| number.chars().all(|letter| letter.is_ascii_digit() || letter == '.'));
        let channel = if package.version.contains(".dev") { "nightly/" } else { "" };
        (is_official && package.name.starts_with("torch")).then(|| pytorch_index(&format!("{channel}{tag}")))
    }

    /// Puts the same version's files in place again.
    pub(crate) fn reinstall(&self, package: &Package) -> String {
        let spec = match &package.conda {
            Some(record) => format!("{}={}={}", record.name, record.version, record.build),
            None => format!("{}=={}", package.name, package.version),
        };
        self.installer_of(Some(package)).replace(&[spec], self.index_of(package).as_deref())
    }

    /// One command for each installer. No other package is removed with them.
    pub(crate) fn uninstall<'a>(&self, packages: impl IntoIterator<Item = &'a Package>) -> Vec<String> {
        let mut groups: Vec<(String, Vec<&str>)> = Vec::new();
        for package in packages {
            let name = package.conda.as_ref().map_or(&package.name, |record| &record.name);
            let command = match self.installer_of(Some(package)) {
                Installer::Pip { python } => format!("{python} -m pip uninstall -y"),
                Installer::Uv { python } => format!("uv pip uninstall --python {python}"),
                Installer::Conda { tool, place, .. } => format!("{tool} remove -y --force -p {place}"),
            };
            match groups.iter_mut().find(|group| group.0 == command) {
                Some(group) => group.1.push(name),
                None => groups.push((command, vec![name])),
            }
        }
        // pip may be among what conda is to remove.
        groups.sort_by_key(|(command, _)| !command.contains(" pip "));
        groups.into_iter().map(|(command, names)| format!("{command} {}", words(names))).collect()
    }

    /// The packages that PyTorch publishes with each of its builds, of those that are installed.
    pub(crate) fn companions(&self) -> impl Iterator<Item = &Package> {
        ["torchvision", "torchaudio"].into_iter().filter_map(|name| self.package(name))
    }

    /// Replaces PyTorch and its companions by the builds in one part of its index, or by those that conda finds.
    pub(crate) fn switch_build(&self, torch: &Torch, wheel: &str, build: &str, conda_specs: &[&str]) -> Vec<String> {
        let companions = self.companions().map(|package| package.name.as_str());
        let installer = self.torch_installer();
        if let Installer::Conda { .. } = installer {
            return vec![installer.install(&conda_specs.iter().copied().chain(companions).collect::<Vec<_>>(), None)];
        }
        // An installer would leave the old build's CUDA packages behind.
        let old =
            self.package_of(torch).into_iter().chain(self.companions()).chain(self.cuda_packages_of_torch_alone());
        let mut commands = self.uninstall(old);
        let specs: Vec<_> = [wheel].into_iter().chain(companions).collect();
        commands.push(installer.install(&specs, Some(&pytorch_index(build))));
        commands
    }
}

impl Installer {
    fn command(&self, flags: &str, specs: &[impl AsRef<OsStr>], index: Option<&str>) -> String {
        let (start, source) = match self {
            Self::Pip { python } => {
                (format!("{python} -m pip install"), index.map(|url| format!(" --index-url {url}")))
            }
            Self::Uv { python } => {
                (format!("uv pip install --python {python}"), index.map(|url| format!(" --index-url {url}")))
            }
            Self::Conda { tool, place, channel } => {
                (format!("{tool} install -y -p {place}"), channel.as_ref().map(|channel| format!(" -c {channel}")))
            }
        };
        format!("{start}{flags} {}{}", words(specs), source.unwrap_or_default())
    }

    /// With what they depend on.
    pub fn install(&self, specs: &[impl AsRef<OsStr>], index: Option<&str>) -> String {
        self.command("", specs, index)
    }

    /// These alone, even if they seem to be installed.
    pub fn replace(&self, specs: &[impl AsRef<OsStr>], index: Option<&str>) -> String {
        let flags = match self {
            Self::Pip { .. } => " --force-reinstall --no-deps",
            // uv links files from its cache, so a file that was damaged in place is damaged there too.
            Self::Uv { .. } => " --reinstall --no-deps --no-cache",
            Self::Conda { .. } => " --force-reinstall",
        };
        self.command(flags, specs, index)
    }

    /// Compiles a package against what is installed.
    pub fn rebuild(&self, package: &Package) -> String {
        let name = quoted(&package.name);
        let flags = match self {
            Self::Pip { .. } => {
                format!(" --force-reinstall --no-deps --no-cache-dir --no-build-isolation --no-binary {name}")
            }
            Self::Uv { .. } => format!(" --reinstall --no-deps --no-cache --no-build-isolation --no-binary {name}"),
            Self::Conda { .. } => {
                return self.replace(&[package.conda.as_ref().map_or(&name, |record| &record.name)], None);
            }
        };
        self.command(&flags, &[format!("{}=={}", package.name, package.release())], None)
    }
}
