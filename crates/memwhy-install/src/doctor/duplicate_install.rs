use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use memwhy_report::shell::{quoted, words};
use memwhy_report::{Cause, units};

use super::Fault;
use super::imports::Imports;
use crate::cuda_packages::cuda_major;
use crate::loader::Loader;
use crate::package::Package;
use crate::torch::{self, Torch};
use crate::{Installation, name_of};

pub static CAUSE: Cause = Cause {
    name: "duplicate-install",
    mechanism: "There are two installations of PyTorch, or two CUDA versions' sets of packages.",
    page: "\
Installers leave behind what an old version depended on. An upgrade of PyTorch from one major version of CUDA to the next
therefore adds gigabytes of `nvidia-*` wheels and removes none. Some wheels of the two sets write the same files, so
removing one set also breaks the other. A second PyTorch comes from `pip install --user`, from `PYTHONPATH`, or from pip
in a conda environment; which one is imported then depends on the search path.

## How memwhy decides

`memwhy doctor` looks for a `torch` in each folder of the search path, for two sets of its metadata in one folder, and for
conda's record of a PyTorch that pip has replaced. It groups the `nvidia-*` wheels by CUDA's major version. The bytes are
the disk space that the spare copy takes.

A second set of wheels that another package asks for is a note, and so is a CUDA library on `LD_LIBRARY_PATH` that wins over
a wheel's. A copy that a package bundles for itself is no duplicate.

## What to change

- Run the commands that `doctor` prints. They remove the spare set, then restore the files that it shared.
- Build an image from an empty environment rather than by upgrading the last one. A layer keeps what a later one deletes.
",
};

pub fn detect(installation: &Installation, loader: &Loader, imports: &Imports) -> Vec<Fault> {
    let copies = torch::copies(&installation.python.path);
    let mut faults: Vec<Fault> =
        copies.iter().skip(1).map(|hidden| on_search_path(installation, &copies[0], hidden)).collect();
    if let Some(torch) = copies.first() {
        faults.extend(over_conda(installation, torch).or_else(|| stale_metadata(installation, torch)));
    }
    faults.extend(cuda_sets(installation));
    faults.extend(overridden_wheels(installation, loader, imports));
    faults
}

fn bytes_of<'a>(files: impl IntoIterator<Item = &'a PathBuf>) -> u64 {
    files.into_iter().filter_map(|file| file.symlink_metadata().ok()).map(|about| about.len()).sum()
}

/// The environment's own copy is the one to keep, even if the other is found first.
fn is_intruder(installation: &Installation, first: &Torch, hidden: &Torch) -> bool {
    let python = &installation.python;
    let is_own = |torch: &Torch| python.sites.contains(&torch.site) && torch.site.starts_with(&python.prefix);
    is_own(hidden) && !is_own(first)
}

/// Advice that made other packages fit the copy that is to go would be wrong.
pub fn imports_the_spare(installation: &Installation) -> bool {
    let copies = torch::copies(&installation.python.path);
    copies.iter().skip(1).any(|hidden| is_intruder(installation, &copies[0], hidden))
        || copies.first().is_some_and(|torch| over_conda(installation, torch).is_some())
}

fn on_search_path(installation: &Installation, first: &Torch, hidden: &Torch) -> Fault {
    let python = &installation.python;
    let spare = if is_intruder(installation, first, hidden) { first } else { hidden };
    let variable = std::env::var_os("PYTHONPATH").unwrap_or_default();
    let (leads_there, rest): (Vec<_>, Vec<_>) = std::env::split_paths(&variable)
        .partition(|folder| folder.canonicalize().is_ok_and(|folder| folder == spare.site));
    let (advice, command) = if !leads_there.is_empty() {
        let rest = std::env::join_paths(rest).unwrap_or_default();
        let command =
            if rest.is_empty() { "unset PYTHONPATH".to_owned() } else { format!("export PYTHONPATH={}", quoted(rest)) };
        ("Take the other copy off PYTHONPATH:", command)
    } else if spare.site == python.user_site {
        ("Leave out what was installed with `pip install --user`:", "export PYTHONNOUSERSITE=1".to_owned())
    } else if python.sites.contains(&spare.site) && !spare.site.starts_with(&python.prefix) {
        let base = python.base_prefix.join(format!("bin/python{}.{}", python.version.0, python.version.1));
        (
            "If nothing else uses the base Python's copy, remove it:",
            format!("{} -m pip uninstall -y torch", quoted(base)),
        )
    } else {
        let metadata = installation.package_of(spare).map(|package| &package.metadata);
        (
            "If nothing else uses the spare copy, remove it:",
            format!("rm -r {}", words([&spare.folder].into_iter().chain(metadata))),
        )
    };
    let place = |torch: &Torch| [format!("torch {} in {}", torch.version, torch.site.display())];
    let fault = Fault::new(&CAUSE, true, "torch", format!("torch {} hides torch {}", first.version, hidden.version))
        .shown_by("imported", place(first))
        .shown_by("hidden", place(hidden))
        .because(
            "Python takes the first on its search path, while other packages may have been installed for the second.",
        );
    Fault {
        bytes: installation.package_of(spare).map(|package| bytes_of(&package.files)),
        ..fault.mended_by(advice, vec![command])
    }
}

fn over_conda(installation: &Installation, torch: &Torch) -> Option<Fault> {
    let wheel = installation.package_of(torch).filter(|package| package.conda.is_none())?;
    let start = torch.folder.join("__init__.py");
    let is_condas = |package: &&Package| package.conda.as_ref().is_some_and(|record| record.name == "pytorch");
    let replaced = installation.packages.iter().filter(is_condas).find(|package| package.files.contains(&start))?;
    let summary = format!("torch {} was installed over conda's pytorch {}", wheel.version, replaced.version);
    let commands = [installation.uninstall([wheel]), vec![installation.reinstall(replaced)]].concat();
    let fault = Fault::new(&CAUSE, true, "torch", summary).because(
        "Conda still counts on its own copy: its libraries remain, and the packages that it installed were built for it.",
    );
    Some(fault.mended_by("Go back to conda's:", commands))
}

fn stale_metadata(installation: &Installation, torch: &Torch) -> Option<Fault> {
    let current = installation.package_of(torch)?;
    let beside = installation.packages.iter().filter(|package| package.name == "torch" && package.site == torch.site);
    let stale: Vec<_> = beside
        .filter(|package| {
            package.release() != current.release()
                || package.installed_by == current.installed_by && package.version != current.version
        })
        .collect();
    let versions = units::list(stale.iter().map(|package| &package.version));
    (!stale.is_empty()).then(|| {
        let leftovers = [&torch.folder].into_iter().chain(stale.iter().map(|package| &package.metadata));
        Fault::new(
            &CAUSE,
            true,
            "torch",
            format!("torch {} and {versions} are installed in one folder", current.version),
        )
        .shown_by("folder", [torch.site.display().to_string()])
        .because("One was written over the other. Files of both remain, and installers may see either version.")
        .mended_by(
            "Clear both away and install one:",
            vec![format!("rm -r {}", words(leftovers)), installation.reinstall(current)],
        )
    })
}

fn cuda_sets(installation: &Installation) -> Vec<Fault> {
    let mut sets: BTreeMap<u32, Vec<&Package>> = BTreeMap::new();
    for package in &installation.packages {
        cuda_major(package).into_iter().for_each(|major| sets.entry(major).or_default().push(package));
    }
    let of_torch = installation.torch.as_ref().and_then(Torch::cuda).map(|(major, _)| major);
    let in_use =
        sets.iter().max_by_key(|&(&major, set)| (Some(major) == of_torch, !installation.users_of(set).is_empty()));
    let Some((&kept_major, kept)) = in_use else { return Vec::new() };
    let kept_files: HashSet<&PathBuf> = kept.iter().flat_map(|package| &package.files).collect();
    let describe = |(major, spare): (&u32, &Vec<&Package>)| {
        let files: HashSet<&PathBuf> = spare.iter().flat_map(|package| &package.files).collect();
        let bytes = bytes_of(files.difference(&kept_files).copied());
        let overwritten: Vec<_> =
            kept.iter().filter(|package| package.native_files().any(|file| files.contains(file))).collect();
        let users = installation.users_of(spare);
        let summary =
            format!("the packages of CUDA {major} take {} beside those of CUDA {kept_major}", units::bytes(bytes));
        let mut commands = installation.uninstall(spare.iter().copied());
        commands.extend(overwritten.iter().map(|package| installation.reinstall(package)));
        let (mut why, advice) = match units::list(users.iter().map(|user| &user.name)).as_str() {
            "" => (
                "No installed package asks for them: an upgrade leaves them behind.".to_owned(),
                "Remove them:".to_owned(),
            ),
            users => (
                format!("They are asked for by {users}."),
                format!("Move {users} to CUDA {kept_major}, then remove them:"),
            ),
        };
        if !overwritten.is_empty() {
            let names = units::list(overwritten.iter().map(|package| &package.name));
            why += &format!(" They share files with {names}, so whichever came last has overwritten the other's.");
        }
        let fault = Fault::new(&CAUSE, users.is_empty(), &spare[0].name, summary)
            .shown_by("packages", [units::list(spare.iter().map(|package| &package.name))]);
        Fault { bytes: Some(bytes), ..fault.because(why).mended_by(advice, commands) }
    };
    sets.iter().filter(|&(&major, _)| major != kept_major).map(describe).collect()
}

fn overridden_wheels(installation: &Installation, loader: &Loader, imports: &Imports) -> Option<Fault> {
    let is_on_path =
        |found: &Path| found.parent().is_some_and(|folder| loader.library_path.iter().any(|each| each == folder));
    let overrides: BTreeSet<&PathBuf> = (installation.cuda_packages().flat_map(Package::native_files))
        .filter_map(|own| {
            let found = imports.with_torch.path_of(name_of(own)).filter(|found| is_on_path(found))?;
            (found.canonicalize().ok()? != own.canonicalize().ok()?).then_some(found)
        })
        .collect();
    let rest =
        loader.library_path.iter().filter(|&folder| overrides.iter().all(|found| found.parent() != Some(folder)));
    let rest = std::env::join_paths(rest).ok().filter(|_| !overrides.is_empty())?;
    let command = if rest.is_empty() {
        "unset LD_LIBRARY_PATH".to_owned()
    } else {
        format!("export LD_LIBRARY_PATH={}", quoted(rest))
    };
    let summary = "PyTorch will load CUDA libraries from LD_LIBRARY_PATH in place of its own".to_owned();
    let fault = Fault::new(&CAUSE, false, "torch", summary)
        .shown_by("library", overrides.iter().map(|path| path.display().to_string()))
        .because("If they are older than the wheels, the import fails with an undefined symbol.");
    Some(fault.mended_by("Unless that was meant, take them off the path:", vec![command]))
}
