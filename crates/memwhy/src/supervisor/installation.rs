//! Where memwhy itself is installed.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::streams;

const MOST_LINKS: usize = 16;

/// The path by which it is in an environment. Under uv's `--link-mode symlink` that is a link, and the file is in a cache.
pub fn own_executable() -> Option<PathBuf> {
    let (real, invoked) = (env::current_exe().ok()?, PathBuf::from(env::args_os().next()?));
    let is_own = |path: &PathBuf| {
        path.metadata().ok().zip(real.metadata().ok()).is_some_and(|(a, b)| streams::is_same_file(&a, &b))
    };
    let folders: Vec<PathBuf> = match invoked.components().count() {
        1 => env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect(),
        _ => vec![PathBuf::new()],
    };
    let first = folders.iter().filter_map(|folder| std::path::absolute(folder.join(&invoked)).ok()).find(is_own);
    let in_real_folder = |path: PathBuf| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    let follow = |link: &PathBuf| in_real_folder(link.parent()?.join(link.read_link().ok()?));
    let links: Vec<PathBuf> = std::iter::successors(first.and_then(in_real_folder), follow).take(MOST_LINKS).collect();
    links.into_iter().rfind(|path| boot_folder_of(path).is_some()).or(Some(real))
}

pub fn bin_folder() -> Option<PathBuf> {
    Some(own_executable()?.parent()?.to_owned())
}

pub fn find_boot_folder() -> Option<PathBuf> {
    boot_folder_of(&own_executable()?)
}

/// The wheel puts the binary in `bin` and the package wherever that installation keeps packages.
fn boot_folder_of(executable: &Path) -> Option<PathBuf> {
    let prefix = executable.parent()?.parent()?;
    let libraries =
        ["lib", "lib64"].into_iter().flat_map(|lib| fs::read_dir(prefix.join(lib)).into_iter().flatten().flatten());
    let versions = libraries
        .map(|entry| entry.path())
        .filter(|path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("python")));
    let installed =
        versions.flat_map(|version| ["site-packages", "dist-packages"].map(|packages| version.join(packages)));
    // `pip install --target` puts `bin` among the packages.
    installed
        .chain([prefix.to_owned()])
        .map(|packages| packages.join("memwhy/_boot"))
        .find(|boot| boot.join("sitecustomize.py").is_file())
}

/// Whether `uv tool`, `uvx` or pipx made the environment for memwhy alone, so that its Python has none of the user's packages.
pub fn is_a_tools_own(bin_folder: &Path) -> bool {
    let Some(prefix) = bin_folder.parent() else { return false };
    let above = prefix.parent().and_then(Path::file_name).unwrap_or_default();
    above.to_string_lossy().starts_with("archive-v")
        || ["uv-receipt.toml", "pipx_metadata.json"].iter().any(|receipt| prefix.join(receipt).exists())
}

/// `PATH`, but `uvx` puts such an environment first, where it would hide the user's Python.
pub fn search_path() -> Option<OsString> {
    let path = env::var_os("PATH")?;
    let Some(own) = bin_folder().filter(|folder| is_a_tools_own(folder)) else { return Some(path) };
    let mut folders: Vec<PathBuf> = env::split_paths(&path).collect();
    folders.sort_by_cached_key(|folder| folder.canonicalize().is_ok_and(|it| it == own));
    env::join_paths(folders).ok()
}
