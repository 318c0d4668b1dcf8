//! What conda, mamba and micromamba have installed, from `conda-meta`.

use std::path::Path;

use memwhy_system::packages::normalise;
use serde::Deserialize;

use crate::package::{Package, below};
use crate::requirement::Requirement;
use crate::{entries, name_of, read_text};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CondaRecord {
    /// Conda's own: `pytorch` for `torch`.
    pub name: String,
    pub version: String,
    pub build: String,
    channel: Option<String>,
    depends: Vec<String>,
    files: Vec<String>,
}

impl CondaRecord {
    pub fn requires(&self) -> impl Iterator<Item = Requirement> {
        self.depends.iter().map(|line| Requirement::parse_conda(line))
    }

    /// Its short name, since an address may hold a password.
    pub fn channel(&self) -> Option<&str> {
        let mut parts = self.channel.as_deref()?.rsplit('/');
        let name = parts.find(|part| !part.is_empty() && !part.starts_with("linux-") && *part != "noarch")?;
        Some(if name == "main" { "defaults" } else { name }).filter(|name| !name.contains(['<', '@', ':']))
    }
}

/// Gives each of conda's records to the Python package that it installed, or adds it as a package of its own.
pub fn merge(prefix: &Path, packages: &mut Vec<Package>) {
    for path in entries(&prefix.join("conda-meta")).into_iter().filter(|path| name_of(path).ends_with(".json")) {
        let record = read_text(&path).and_then(|text| serde_json::from_str::<CondaRecord>(&text).ok());
        let Some(mut record) = record.filter(|record| !record.name.is_empty()) else { continue };
        let mut files: Vec<_> = record.files.drain(..).map(|name| below(prefix, &name)).collect();
        let in_metadata: Vec<_> = files.iter().filter(|file| file.to_string_lossy().contains("-info")).collect();
        let installed = packages.iter_mut().filter(|package| {
            package.conda.is_none() && in_metadata.iter().any(|file| file.starts_with(&package.metadata))
        });
        match installed.min_by_key(|package| package.name != normalise(&record.name)) {
            // The wheel's own list describes the machine that built the package, not this one.
            Some(package) => (package.files, package.conda) = (std::mem::take(&mut files), Some(record)),
            None => packages.push(Package {
                name: record.name.clone(),
                version: record.version.clone(),
                metadata: path,
                files,
                conda: Some(record),
                ..Package::default()
            }),
        }
    }
}

/// The command that last changed the environment.
pub fn tool(prefix: &Path) -> &'static str {
    let history = read_text(prefix.join("conda-meta/history")).unwrap_or_default();
    let command = history.lines().rev().find_map(|line| line.strip_prefix("# cmd:")?.split_whitespace().next());
    let name = name_of(Path::new(command.unwrap_or_default()));
    ["micromamba", "mamba"].into_iter().find(|&tool| tool == name).unwrap_or("conda")
}
