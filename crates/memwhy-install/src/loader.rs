//! Finds libraries as glibc's loader would in a Python process, without loading any.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::elf::Elf;
use crate::name_of;

#[derive(Clone, Debug, PartialEq)]
pub enum Lack {
    NotFound,
    /// The file is there, but incomplete.
    Cut(PathBuf),
    /// The library that was found lacks this version of its interface.
    Version(PathBuf, String),
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub library: String,
    pub needed_by: PathBuf,
    pub lack: Lack,
}

/// What a process has loaded, by each name that it is known under.
#[derive(Clone, Default)]
pub struct Loaded(HashMap<String, PathBuf>);

impl Loaded {
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.values()
    }

    pub fn path_of(&self, name: &str) -> Option<&PathBuf> {
        self.0.get(name)
    }
}

pub struct Loader {
    /// What the interpreter has loaded before any import.
    pub at_start: Loaded,
    pub library_path: Vec<PathBuf>,
    executable_rpath: Vec<PathBuf>,
    system_cache: HashMap<String, Vec<PathBuf>>,
    machine: Option<u16>,
    files: RefCell<HashMap<PathBuf, Option<Rc<Elf>>>>,
}

impl Loader {
    pub fn new(python: &Path) -> Self {
        let variable = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let mut loader = Self {
            at_start: Loaded::default(),
            library_path: std::env::split_paths(&variable).filter(|_| !variable.is_empty()).collect(),
            executable_rpath: Vec::new(),
            system_cache: read_system_cache().unwrap_or_default(),
            machine: None,
            files: RefCell::default(),
        };
        let python = python.canonicalize().unwrap_or_else(|_| python.to_owned());
        if let Some(elf) = loader.elf(&python) {
            (loader.machine, loader.executable_rpath) = (Some(elf.machine), rpath(&elf, &python));
        }
        let mut loaded = Loaded::default();
        let preloads = std::env::var("LD_PRELOAD").unwrap_or_default();
        let preloads = preloads.split([':', ' ']).filter_map(|name| loader.find(name, &[], &[]));
        for path in preloads.chain([python]) {
            loader.load(&mut loaded, &path, &[]);
        }
        Self { at_start: loaded, ..loader }
    }

    /// `None` for a file that the loader would pass over.
    pub fn elf(&self, path: &Path) -> Option<Rc<Elf>> {
        let mut files = self.files.borrow_mut();
        let elf = files.entry(path.to_owned()).or_insert_with(|| Elf::read(path).map(Rc::new)).clone();
        elf.filter(|elf| self.machine.is_none_or(|machine| machine == elf.machine))
    }

    /// As `dlopen` from the interpreter would.
    pub fn find_by_name(&self, name: &str) -> Option<PathBuf> {
        self.find(name, &self.executable_rpath, &[])
    }

    fn find(&self, name: &str, first: &[PathBuf], later: &[PathBuf]) -> Option<PathBuf> {
        let loads = |path: &PathBuf| self.elf(path).is_some();
        if name.contains('/') {
            return Some(name.into()).filter(loads);
        }
        let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
        let system =
            ["/", "/usr"].iter().flat_map(|root| [&multiarch, "lib64", "lib"].map(|lib| Path::new(root).join(lib)));
        let chosen = first.iter().chain(&self.library_path).chain(later).map(|folder| folder.join(name));
        let cached = self.system_cache.get(name).into_iter().flatten().cloned();
        chosen.chain(cached).chain(system.map(|folder| folder.join(name))).find(loads)
    }

    /// Adds a file and all that it needs to `loaded`. `preloadable` are folders that are searched when all else fails.
    pub fn load(&self, loaded: &mut Loaded, path: &Path, preloadable: &[PathBuf]) -> Vec<Failure> {
        let mut failures = Vec::new();
        let mut queue = VecDeque::from([(path.to_owned(), self.executable_rpath.clone())]);
        loaded.0.insert(path.to_string_lossy().into_owned(), path.to_owned());
        while let Some((path, inherited)) = queue.pop_front() {
            let Some(elf) = self.elf(&path) else { continue };
            let mut fail = |library: &str, lack| {
                failures.push(Failure { library: library.to_owned(), needed_by: path.clone(), lack });
            };
            if elf.is_cut {
                fail(name_of(&path), Lack::Cut(path.clone()));
            }
            if let Some(soname) = &elf.soname {
                loaded.0.entry(soname.clone()).or_insert_with(|| path.clone());
            }
            // An RPATH serves all that is loaded on the file's behalf. A RUNPATH serves the file alone, and replaces it.
            let inherited = [rpath(&elf, &path), inherited].concat();
            let runpath = folders(elf.runpath.as_deref(), &path);
            let first = if elf.runpath.is_some() { &[] } else { inherited.as_slice() };
            for name in &elf.needed {
                if loaded.0.contains_key(name) {
                    continue;
                }
                let expanded = expand(name, &path);
                match self
                    .find(&expanded.to_string_lossy(), first, &runpath)
                    .or_else(|| self.find(name, preloadable, &[]))
                {
                    Some(found) => {
                        loaded.0.insert(name.clone(), found.clone());
                        queue.push_back((found, inherited.clone()));
                    }
                    None => fail(name, Lack::NotFound),
                }
            }
            for (name, version) in &elf.needed_versions {
                let Some((found, offered)) = loaded.0.get(name).and_then(|found| Some((found, self.elf(found)?)))
                else {
                    continue;
                };
                // A library with no versions at all draws only a warning.
                if !offered.offered_versions.is_empty() && !offered.offered_versions.contains(version) {
                    fail(name, Lack::Version(found.clone(), version.clone()));
                }
            }
        }
        failures
    }
}

fn rpath(elf: &Elf, path: &Path) -> Vec<PathBuf> {
    folders(elf.rpath.as_deref().filter(|_| elf.runpath.is_none()), path)
}

fn folders(list: Option<&str>, file: &Path) -> Vec<PathBuf> {
    list.into_iter().flat_map(|list| list.split(':')).map(|folder| expand(folder, file)).collect()
}

fn expand(entry: &str, file: &Path) -> PathBuf {
    match entry.strip_prefix("$ORIGIN").or(entry.strip_prefix("${ORIGIN}")) {
        Some(rest) => file.parent().unwrap_or(file).join(rest.trim_start_matches('/')),
        None => entry.into(),
    }
}

/// What `ldconfig` has indexed.
fn read_system_cache() -> Option<HashMap<String, Vec<PathBuf>>> {
    const COUNT_AT: usize = 20;
    const HEADER_LEN: usize = 48;
    const ENTRY_LEN: usize = 24;
    let file = std::fs::read("/etc/ld.so.cache").ok()?;
    // Before glibc 2.32 a table in an older format comes first.
    let cache = &file[memchr::memmem::find(&file, b"glibc-ld.so.cache1.1")?..];
    let word = |at: usize| Some(u32::from_ne_bytes(*cache.get(at..)?.first_chunk()?) as usize);
    let text = |at: usize| CStr::from_bytes_until_nul(cache.get(word(at)?..)?).ok();
    let mut libraries: HashMap<_, Vec<_>> = HashMap::new();
    for entry in (0..word(COUNT_AT)?).map(|index| HEADER_LEN + index * ENTRY_LEN) {
        let (name, path) = (text(entry + 4)?, OsStr::from_bytes(text(entry + 8)?.to_bytes()));
        libraries.entry(name.to_string_lossy().into_owned()).or_default().push(path.into());
    }
    Some(libraries)
}
