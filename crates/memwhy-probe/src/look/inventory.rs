//! The software in this process: installed packages, loaded libraries and imported modules. Each is recorded once.

use std::ops::ControlFlow;

use memwhy_record::source::{self, Ownership};
use memwhy_record::{Frame, LoadedLibrary, Software};
use memwhy_system::{maps, packages};
use pyo3::Python;
use rustc_hash::FxHashSet;

use crate::layout::cpython;
use crate::layout::cpython::object::Object;
use crate::platform::libraries;
use crate::tracking::TRACKER;

/// A program that makes up modules or libraries without end must not fill the recording with them.
const MOST_NAMES: usize = 20_000;

/// `sys.path`, the names in `sys.modules` and the files of the user's own, as copied during a pause.
#[derive(Default)]
pub struct Imports {
    search_path: Vec<String>,
    modules: Vec<String>,
    own_files: Vec<String>,
}

impl Imports {
    pub fn copy(py: Python) -> Self {
        let from_sys = |name| Object::from_sys(py, name).filter(|_| cpython::is_known()).into_iter();
        Self {
            search_path: from_sys(c"path").flat_map(Object::items).filter_map(Object::text).collect(),
            modules: from_sys(c"modules").flat_map(Object::entries).filter_map(|(name, _)| name.text()).collect(),
            own_files: from_sys(c"modules")
                .flat_map(Object::entries)
                .filter_map(|(_, module)| module.module_dict()?.entry("__file__")?.text())
                .filter(|file| file.ends_with(".py") && source::ownership(file) == Ownership::Own)
                .collect(),
        }
    }
}

#[derive(Default)]
pub struct Inventory {
    unwritten: Software,
    unlisted_folders: Vec<String>,
    folders: FxHashSet<String>,
    libraries: FxHashSet<String>,
    modules: FxHashSet<String>,
    sources: FxHashSet<String>,
    loads: u64,
}

impl Inventory {
    pub fn new(python_executable: String, imports: Imports) -> Self {
        let unwritten = Software { python_executable, glibc: libraries::glibc_version(), ..Software::default() };
        let mut inventory = Self { unwritten, ..Self::default() };
        inventory.note_imports(imports);
        inventory
    }

    pub fn note_imports(&mut self, imports: Imports) {
        self.unlisted_folders
            .extend(imports.search_path.into_iter().filter(|folder| is_new(&mut self.folders, folder)));
        let files = imports.own_files.into_iter().filter(|file| is_new(&mut self.sources, file));
        self.unwritten.sources.extend(files.map(|file| Frame { file, own: true, ..Frame::default() }));
        for module in &imports.modules {
            let name = module.match_indices('.').nth(1).map_or(module.as_str(), |(end, _)| &module[..end]);
            if is_new(&mut self.modules, name) {
                self.unwritten.modules.push(name.to_owned());
            }
        }
    }

    /// Costs next to nothing when no library has been loaded since the last call.
    pub fn note_libraries(&mut self) {
        let loads = libraries::settled_loads();
        if std::mem::replace(&mut self.loads, loads) == loads {
            return;
        }
        let mut loaded = Vec::new();
        libraries::for_each_loaded(|library| {
            loaded.push((library.range().start, library.build_id().unwrap_or_default()));
            ControlFlow::Continue(())
        });
        // The loader's own name for a library may be relative, or a link.
        let mappings = maps::own_mappings().unwrap_or_default();
        for (start, build_id) in loaded {
            let mapping = mappings.get(mappings.partition_point(|mapping| mapping.range.end <= start));
            let mapping = mapping.filter(|mapping| mapping.range.start <= start && mapping.name.starts_with('/'));
            let Some(path) = mapping.map(|mapping| mapping.name.trim_end_matches(" (deleted)")) else { continue };
            if is_new(&mut self.libraries, path) {
                let file_bytes = std::fs::metadata(path).map_or(0, |about| about.len());
                self.unwritten.libraries.push(LoadedLibrary { path: path.to_owned(), build_id, file_bytes });
            }
        }
    }

    /// What has not been recorded yet.
    pub fn take_news(&mut self, complete: bool) -> Option<Software> {
        let folders = std::mem::take(&mut self.unlisted_folders);
        let packages = folders.iter().flat_map(|folder| packages::installed_in(folder)).collect();
        let absolute =
            folders.iter().filter_map(|it| std::path::absolute(it).ok()?.into_os_string().into_string().ok());
        let package_folders = absolute.filter(|folder| folder.trim_end_matches('/').ends_with("-packages")).collect();
        let opened_configs = TRACKER.with(|tracker| tracker.mailbox.opened.take_news()).unwrap_or_default();
        Some(Software { packages, package_folders, opened_configs, complete, ..std::mem::take(&mut self.unwritten) })
            .filter(|news| *news != Software::default())
    }
}

fn is_new(known: &mut FxHashSet<String>, name: &str) -> bool {
    known.len() < MOST_NAMES && !known.contains(name) && known.insert(name.to_owned())
}
