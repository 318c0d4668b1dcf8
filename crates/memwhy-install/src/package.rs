//! Installed packages, from their `.dist-info` and `.egg-info`.

use std::path::{Component, Path, PathBuf};

use memwhy_system::packages::normalise;
use walkdir::WalkDir;

use crate::conda::CondaRecord;
use crate::requirement::Requirement;
use crate::{entries, name_of, read_text};

#[derive(Default)]
pub struct Package {
    /// In lower case, with hyphens.
    pub name: String,
    pub version: String,
    /// The folder of the search path that it is in. Empty for a conda package that has no Python metadata.
    pub site: PathBuf,
    pub metadata: PathBuf,
    /// What its `INSTALLER` file says.
    pub installed_by: String,
    pub requires: Vec<Requirement>,
    /// What was installed, whether or not it is still there.
    pub files: Vec<PathBuf>,
    pub conda: Option<CondaRecord>,
}

impl Package {
    /// `torchvision 0.26.0`.
    pub fn title(&self) -> String {
        format!("{} {}", self.name, self.version)
    }

    /// The version without its `+cu130`.
    pub fn release(&self) -> &str {
        without_local_tag(&self.version)
    }

    /// With no regard to extras.
    pub fn requirements_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Requirement> {
        self.requires.iter().filter(move |wanted| wanted.name == name && wanted.only_for_extra.is_none())
    }

    /// Its files that are named like shared libraries, native modules included.
    pub fn native_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().filter(|path| is_library_name(name_of(path)))
    }
}

pub fn without_local_tag(version: &str) -> &str {
    version.split('+').next().unwrap_or(version)
}

/// `libz.so`, `libz.so.1.3` or `_C.abi3.so`.
pub fn is_library_name(name: &str) -> bool {
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.').ends_with(".so")
}

pub fn in_folder(site: &Path) -> Vec<Package> {
    // pip renames a package to `~orch` while it replaces it, and leaves that behind if it is interrupted.
    let is_metadata =
        |name: &str| (name.ends_with(".dist-info") || name.ends_with(".egg-info")) && !name.starts_with('~');
    entries(site).into_iter().filter(|path| is_metadata(name_of(path))).map(|path| read(site, path)).collect()
}

fn read(site: &Path, metadata: PathBuf) -> Package {
    let text = [metadata.join("METADATA"), metadata.join("PKG-INFO"), metadata.clone()].iter().find_map(read_text);
    let text = text.unwrap_or_default();
    let headers = text.lines().take_while(|line| !line.is_empty()).filter_map(|line| line.split_once(':'));
    let values = |key: &'static str| {
        headers.clone().filter(move |(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value.trim())
    };
    // The folder's name stands in for damaged metadata.
    let mut from_folder = name_of(&metadata).rsplit_once('.').unwrap_or_default().0.split('-');
    let (name, version) = (from_folder.next().unwrap_or_default(), from_folder.next().unwrap_or_default());
    let name = normalise(values("Name").next().unwrap_or(name));
    let mut requires: Vec<_> = values("Requires-Dist").map(Requirement::parse).collect();
    if let Some(text) = read_text(metadata.join("requires.txt")).filter(|_| requires.is_empty()) {
        requires
            .extend(text.lines().take_while(|line| !line.is_empty() && !line.starts_with('[')).map(Requirement::parse));
    }
    Package {
        version: values("Version").next().unwrap_or(version).to_owned(),
        site: site.to_owned(),
        installed_by: read_text(metadata.join("INSTALLER")).unwrap_or_default().trim().to_owned(),
        requires,
        files: listed_files(site, &metadata).unwrap_or_else(|| likely_files(site, &metadata, &name)),
        name,
        metadata,
        conda: None,
    }
}

fn listed_files(site: &Path, metadata: &Path) -> Option<Vec<PathBuf>> {
    let files: Vec<PathBuf> = match read_text(metadata.join("RECORD")) {
        Some(record) => record.lines().filter_map(first_column).map(|name| below(site, &name)).collect(),
        None => read_text(metadata.join("installed-files.txt"))?.lines().map(|name| below(metadata, name)).collect(),
    };
    Some(files).filter(|files| !files.is_empty())
}

/// Of a CSV row whose other two columns, a hash and a size, hold no comma.
fn first_column(row: &str) -> Option<String> {
    let column = row.rsplitn(3, ',').last().filter(|column| !column.is_empty())?;
    let quoted = column.strip_prefix('"').and_then(|column| column.strip_suffix('"'));
    Some(quoted.map_or_else(|| column.to_owned(), |quoted| quoted.replace("\"\"", "\"")))
}

/// Distributions and some conda packages leave the list of files out.
fn likely_files(site: &Path, metadata: &Path, name: &str) -> Vec<PathBuf> {
    let modules = read_text(metadata.join("top_level.txt")).unwrap_or_else(|| name.replace('-', "_"));
    let modules = modules.split_whitespace().filter(|module| !module.contains(['/', '.']));
    let tops = modules.flat_map(|module| [site.join(module), site.join(format!("{module}.py"))]);
    let found = tops.chain([metadata.to_owned()]).flat_map(WalkDir::new).flatten();
    found.filter(|entry| !entry.file_type().is_dir()).map(|entry| entry.into_path()).collect()
}

/// Joins, and works out each `..`.
pub fn below(folder: &Path, relative: &str) -> PathBuf {
    let mut path = folder.to_owned();
    for component in Path::new(relative).components() {
        match component {
            Component::ParentDir => _ = path.pop(),
            Component::CurDir => {}
            other => path.push(other),
        }
    }
    path
}
