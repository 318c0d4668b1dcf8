//! An installation's disk use, and what a recorded run did without.

mod caches;
mod disk;
mod evidence;
mod identical;
mod libraries;
mod mentions;
mod usage;

use std::cmp::Reverse;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use memwhy_record::Recording;
use memwhy_report::shell::words;
use memwhy_report::units::MIB;
use serde::{Serialize, Serializer};

use self::disk::Disk;
use self::evidence::Evidence;
use self::usage::{Standing, Usage};
use crate::installer::Installer;
use crate::package::is_library_name;
use crate::torch::Accelerator;
use crate::{Installation, name_of};

pub use caches::Cache;
pub use evidence::OtherInstallation;
pub use identical::Identical;

const LARGE_LIBRARY: u64 = 10 * MIB;

#[derive(Serialize)]
pub struct Survey {
    /// The sizes of the files and folders under `roots`. A file with several hard links counts once.
    pub total_bytes: u64,
    #[serde(serialize_with = "as_texts")]
    pub roots: Vec<PathBuf>,
    /// Largest first, as are the other lists.
    pub packages: Vec<PackageSize>,
    /// What belongs to no package. With `packages` it adds up to the total.
    pub other_bytes: u64,
    pub libraries: Vec<Library>,
    pub identical: Vec<Identical>,
    pub caches: Vec<Cache>,
    /// `None` without a recording that shows all that the program used.
    pub removable: Option<Removable>,
    pub cpu_build: Option<CpuBuild>,
    pub caveats: Vec<String>,
}

#[derive(Serialize)]
pub struct PackageSize {
    pub name: String,
    pub version: String,
    pub bytes: u64,
    /// The run imported it, loaded from it, or may have looked for it.
    pub used: Option<bool>,
    pub removable: Option<bool>,
    /// Why it stays, if the run neither imported it nor loaded from it.
    pub kept_because: Option<String>,
}

#[derive(Serialize)]
pub struct Library {
    #[serde(serialize_with = "as_text")]
    pub path: PathBuf,
    pub package: Option<String>,
    pub bytes: u64,
    pub loaded: Option<bool>,
    pub removable: Option<bool>,
}

#[derive(Serialize)]
pub struct Removable {
    pub bytes: u64,
    pub packages: Vec<String>,
    /// Libraries in packages that stay.
    pub files: Vec<RemovableFile>,
    pub commands: Vec<String>,
    /// Packages that were not imported but stay, since an imported one tests whether they are there.
    pub worth_trying: Vec<String>,
    /// Libraries that were not loaded but stay, since something that stays can load them.
    pub on_demand_bytes: u64,
}

#[derive(Serialize)]
pub struct RemovableFile {
    #[serde(serialize_with = "as_text")]
    pub path: PathBuf,
    pub bytes: u64,
}

/// What a run that used no GPU carries for one.
#[derive(Serialize)]
pub struct CpuBuild {
    pub bytes: u64,
    pub commands: Vec<String>,
}

/// JSON cannot hold a name that is not UTF-8. Commands spell such names exactly.
fn as_text<S: Serializer>(path: &Path, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(&path.to_string_lossy())
}

fn as_texts<S: Serializer>(paths: &[PathBuf], out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(paths.iter().map(|path| path.to_string_lossy()))
}

pub fn survey(installation: &Installation, recording: Option<&Recording>) -> Result<Survey, OtherInstallation> {
    let mut caveats = Vec::new();
    let evidence =
        recording.map(|recording| Evidence::gather(installation, recording, &mut caveats)).transpose()?.flatten();
    let disk = Disk::walk(installation);
    if disk.unreadable > 0 {
        caveats.push(format!("{} files or folders could not be read, and are not counted.", disk.unreadable));
    }
    let usage = evidence.as_ref().map(|evidence| Usage::judge(installation, &disk, evidence));
    let mut sizes = vec![0; installation.packages.len()];
    disk.files.iter().for_each(|file| file.owner.into_iter().for_each(|owner| sizes[owner] += file.counted));

    let mut packages: Vec<_> = (installation.packages.iter().enumerate())
        .filter(|&(index, _)| sizes[index] > 0)
        .map(|(index, package)| {
            let standing = usage.as_ref().map(|usage| &usage.standings[index]);
            PackageSize {
                name: package.name.clone(),
                version: package.version.clone(),
                bytes: sizes[index],
                used: standing.map(Standing::is_used),
                removable: standing.map(Standing::can_go),
                kept_because: standing.and_then(Standing::reason).map(str::to_owned),
            }
        })
        .collect();
    packages.sort_by_key(|package| Reverse(package.bytes));
    let large = disk.files.iter().filter(|file| file.counted >= LARGE_LIBRARY && is_library_name(name_of(&file.path)));
    let mut libraries: Vec<_> = large
        .map(|file| Library {
            path: file.path.clone(),
            package: file.owner.map(|owner| installation.packages[owner].name.clone()),
            bytes: file.counted,
            loaded: evidence.as_ref().map(|evidence| evidence.has_loaded(&file.path)),
            removable: usage.as_ref().map(|usage| usage.can_go(file)),
        })
        .collect();
    libraries.sort_by_key(|library| Reverse(library.bytes));
    let used_no_gpu = recording.filter(|_| usage.is_some()).is_some_and(evidence::used_no_gpu);
    Ok(Survey {
        total_bytes: disk.total_bytes,
        other_bytes: disk.total_bytes - sizes.iter().sum::<u64>(),
        packages,
        libraries,
        identical: identical::find(&disk),
        caches: caches::find(installation, &disk),
        removable: usage.map(|usage| removable(installation, &disk, &usage, &sizes)),
        cpu_build: used_no_gpu.then(|| cpu_build(installation, &disk)).flatten(),
        caveats,
        roots: disk.roots,
    })
}

fn removable(installation: &Installation, disk: &Disk, usage: &Usage, sizes: &[u64]) -> Removable {
    let mut unused: Vec<_> = (0..sizes.len()).filter(|&index| usage.standings[index].can_go()).collect();
    unused.sort_by_key(|&index| Reverse(sizes[index]));
    let packages = || unused.iter().map(|&index| &installation.packages[index]);
    let mut files: Vec<_> = usage
        .spare_libraries
        .iter()
        .map(|file| RemovableFile { path: file.path.clone(), bytes: file.counted })
        .collect();
    files.sort_by_key(|file| Reverse(file.bytes));
    let mut commands = installation.uninstall(packages());
    commands.extend((!files.is_empty()).then(|| format!("rm {}", words(files.iter().map(|file| &file.path)))));
    let tested_for = installation
        .packages
        .iter()
        .zip(&usage.standings)
        .filter(|(_, standing)| matches!(standing, Standing::TestedFor(_)));
    // A file is freed only with the last of its links.
    let stays = disk.files.iter().filter(|file| !usage.can_go(file)).map(|file| file.inode).collect::<HashSet<_>>();
    Removable {
        bytes: disk.files.iter().filter(|file| !stays.contains(&file.inode)).map(|file| file.counted).sum(),
        packages: packages().map(|package| package.name.clone()).collect(),
        files,
        commands,
        worth_trying: tested_for.map(|(package, _)| package.name.clone()).collect(),
        on_demand_bytes: usage.on_demand_bytes,
    }
}

fn cpu_build(installation: &Installation, disk: &Disk) -> Option<CpuBuild> {
    let torch = installation.torch.as_ref().filter(|torch| torch.cuda().is_some())?;
    if let Installer::Conda { .. } = installation.torch_installer() {
        return None;
    }
    let wheels = installation.cuda_packages_of_torch_alone();
    let is_for_gpu = |file: &&disk::Entry| {
        let in_wheel = file
            .owner
            .is_some_and(|owner| wheels.iter().any(|&wheel| std::ptr::eq(wheel, &installation.packages[owner])));
        in_wheel || file.path.starts_with(&torch.folder) && Accelerator::of_library(name_of(&file.path)).is_some()
    };
    Some(CpuBuild {
        bytes: disk.files.iter().filter(is_for_gpu).map(|file| file.counted).sum(),
        commands: installation.switch_build(torch, &format!("torch=={}", torch.release()), "cpu", &[]),
    })
}
