//! The Python packages in a folder, by the names of their metadata alone.

use memwhy_record::Package;
use rustix::fs::{Dir, Mode, OFlags};

/// `opendir` is avoided, since it would allocate from the observed program's heap.
pub fn installed_in(folder: &str) -> Vec<Package> {
    let opened = rustix::fs::open(folder, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).and_then(Dir::new);
    let entries = opened.into_iter().flatten().map_while(Result::ok);
    entries.filter_map(|entry| from_metadata_name(entry.file_name().to_str().ok()?)).collect()
}

/// In lower case, with hyphens, as installers compare names.
pub fn normalise(name: &str) -> String {
    name.trim().to_lowercase().replace(['_', '.'], "-")
}

fn from_metadata_name(entry: &str) -> Option<Package> {
    let mut words = entry.strip_suffix(".dist-info").or(entry.strip_suffix(".egg-info"))?.split('-');
    Some(Package { name: normalise(words.next()?), version: words.next()?.to_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_normalised_and_other_entries_left_out() {
        let folder = tempfile::tempdir().unwrap();
        for entry in ["torch-2.11.0+cu130.dist-info", "Ruamel.Yaml_clib-0.2-py3.9.egg-info", "torch", "x.egg-info"] {
            std::fs::create_dir(folder.path().join(entry)).unwrap();
        }
        let found = installed_in(folder.path().to_str().unwrap());
        let mut found: Vec<_> = found.iter().map(|package| format!("{} {}", package.name, package.version)).collect();
        found.sort();
        assert_eq!(found, ["ruamel-yaml-clib 0.2", "torch 2.11.0+cu130"]);
    }
}
