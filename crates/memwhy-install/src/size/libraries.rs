//! The libraries that could come to be loaded, though this run did not load them.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::disk::{Disk, Entry};
use super::evidence::Evidence;
use crate::elf::{Elf, libraries_named_in};
use crate::name_of;
use crate::package::is_library_name;

/// `libcudnn_ops` for `libcudnn_ops.so.9`.
fn stem(name: &str) -> &str {
    name.split(".so").next().unwrap_or(name)
}

pub struct Reach<'a> {
    /// Real files, by their own names and those of the links to them.
    by_name: HashMap<&'a str, Vec<&'a Entry>>,
    loaded_stems: HashSet<&'a str>,
    reached: HashSet<&'a Path>,
    searched_for_names: HashSet<&'a Path>,
    evidence: &'a Evidence<'a>,
}

impl<'a> Reach<'a> {
    pub fn new(disk: &'a Disk, evidence: &'a Evidence) -> Self {
        let libraries = || disk.files.iter().filter(|file| is_library_name(name_of(&file.path)));
        let real: HashMap<&Path, &Entry> =
            libraries().filter(|file| !file.is_link).map(|file| (file.path.as_path(), file)).collect();
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        for file in libraries() {
            let target = file.path.canonicalize().ok().and_then(|target| real.get(target.as_path()).copied());
            // The link may be another package's than the file, and is needed as much.
            by_name
                .entry(name_of(&file.path))
                .or_default()
                .extend(target.into_iter().chain(file.is_link.then_some(file)));
        }
        let loaded_stems = evidence.library_names().map(stem).collect();
        Self { by_name, loaded_stems, reached: HashSet::new(), searched_for_names: HashSet::new(), evidence }
    }

    pub fn has(&self, file: &Entry) -> bool {
        self.reached.contains(file.path.as_path())
    }

    /// Those that a name in a string could mean, where `%` begins a part that is filled in at run time.
    pub fn named(&self, name: &str) -> Vec<&'a Entry> {
        let (start, is_pattern) = name.split_once('%').map_or((name, false), |(start, _)| (start, true));
        let fits =
            |own: &str| if is_pattern { start.len() > "lib".len() && own.starts_with(start) } else { own == name };
        // What is loaded already is not looked for again.
        let files = self.by_name.iter().filter(|(own, _)| fits(stem(own)) && !self.loaded_stems.contains(stem(own)));
        files.flat_map(|(_, files)| files).copied().collect()
    }

    /// Adds a file and all that it is linked against; with `on_demand`, also all that these may open by name, as MKL
    /// opens the code for the CPU that it finds. Returns what is new.
    pub fn add(&mut self, file: &'a Entry, on_demand: bool) -> Vec<&'a Entry> {
        let (mut pending, mut new) = (vec![file], Vec::new());
        while let Some(file) = pending.pop() {
            let is_new = self.reached.insert(&file.path);
            let searches = on_demand && !file.is_link && self.searched_for_names.insert(&file.path);
            new.extend(is_new.then_some(file));
            if file.is_link || !is_new && !searches {
                continue;
            }
            for name in Elf::read(&file.path).unwrap_or_default().needed {
                let copies = self.by_name.get(name_of(Path::new(&name))).map_or(&[][..], Vec::as_slice);
                // A loaded file is served by the copies that were loaded. For any other, each copy may be the one.
                let is_settled = self.evidence.has_loaded(&file.path)
                    && copies.iter().any(|copy| self.evidence.has_loaded(&copy.path));
                pending.extend(
                    copies.iter().filter(|copy| !is_settled || copy.is_link || self.evidence.has_loaded(&copy.path)),
                );
            }
            if searches {
                pending.extend(libraries_named_in(&file.path).iter().flat_map(|name| self.named(name)));
            }
        }
        new
    }
}
