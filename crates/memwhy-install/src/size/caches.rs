//! What installers keep of their downloads, which an image never needs.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use memwhy_report::shell::quoted;
use memwhy_report::units::MIB;
use serde::Serialize;
use walkdir::WalkDir;

use super::disk::Disk;
use crate::{Installation, conda};

#[derive(Serialize)]
pub struct Cache {
    pub name: &'static str,
    #[serde(serialize_with = "super::as_text")]
    pub path: PathBuf,
    /// Without the files that an environment has hard links to, which clearing it does not free.
    pub bytes: u64,
    pub command: String,
}

pub fn find(installation: &Installation, disk: &Disk) -> Vec<Cache> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let in_home = |path| std::env::home_dir().map(|home| home.join(path));
    let user_cache = |name| Some(variable("XDG_CACHE_HOME").or_else(|| in_home(".cache"))?.join(name));
    let (prefix, python) = (&installation.python.base_prefix, quoted(&installation.python.executable));
    let clean_pip = if installation.package("pip").is_some() {
        format!("{python} -m pip cache purge")
    } else {
        "pip cache purge".into()
    };
    let clean_conda = |tool| format!("{tool} clean -y --all");
    let conda_base =
        prefix.parent().filter(|envs| envs.ends_with("envs")).and_then(|envs| envs.parent()).unwrap_or(prefix);
    let mamba_root = variable("MAMBA_ROOT_PREFIX").or_else(|| in_home(".local/share/mamba"));
    let places = [
        ("pip", variable("PIP_CACHE_DIR").or_else(|| user_cache("pip")), clean_pip),
        ("uv", variable("UV_CACHE_DIR").or_else(|| user_cache("uv")), "uv cache clean".to_owned()),
        ("conda", Some(conda_base.join("pkgs")), clean_conda(conda::tool(prefix))),
        ("conda", in_home(".conda/pkgs"), clean_conda("conda")),
        ("micromamba", mamba_root.map(|root| root.join("pkgs")), clean_conda("micromamba")),
        ("apt", Some("/var/cache/apt".into()), "apt-get clean".to_owned()),
        ("apt", Some("/var/lib/apt/lists".into()), "rm -rf /var/lib/apt/lists/*".to_owned()),
    ];
    // An installer can be told to link to its cache symbolically, and then the cache is the installation.
    let targets: Vec<_> =
        disk.files.iter().filter(|file| file.is_link).filter_map(|link| link.path.canonicalize().ok()).collect();
    let mut caches: Vec<Cache> = Vec::new();
    for (name, path, command) in places {
        let Some(path) = path.and_then(|path| path.canonicalize().ok()) else { continue };
        if caches.iter().any(|known| known.path == path)
            || targets.iter().chain(&disk.roots).any(|used| used.starts_with(&path))
        {
            continue;
        }
        let files = WalkDir::new(&path).into_iter().flatten().filter_map(|entry| entry.path().symlink_metadata().ok());
        let bytes = files.filter(|about| about.is_file() && about.nlink() == 1).map(|about| about.len()).sum();
        caches.push(Cache { name, path, bytes, command });
    }
    caches.retain(|cache| cache.bytes >= MIB);
    caches.sort_by_key(|cache| std::cmp::Reverse(cache.bytes));
    caches
}
