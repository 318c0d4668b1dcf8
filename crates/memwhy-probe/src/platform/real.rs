//! The functions that the hooks stand in for, as this process resolved them: the allocator may be jemalloc.

use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::libraries::{self, Library};

#[repr(C)]
pub struct Real {
    address: AtomicUsize,
    pub name: &'static CStr,
    /// Whether some library calls its hook now.
    pub is_hooked: AtomicBool,
}

impl Real {
    pub const fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicUsize::new(0), is_hooked: AtomicBool::new(false) }
    }

    /// Zero until it is resolved.
    #[inline(always)]
    pub fn address(&self) -> usize {
        self.address.load(Relaxed)
    }

    /// For a function that `library` needs, which may not be in the global scope.
    pub fn resolve_from(&self, library: &Library) {
        self.address.store(
            libraries::symbol(self.name).or_else(|| libraries::symbol_in(library, self.name)).unwrap_or(0),
            Relaxed,
        );
    }

    /// For a library's own definition, whichever comes first in the global scope.
    pub fn resolve_in(&self, library: &Library) {
        self.address.store(libraries::symbol_in(library, self.name).unwrap_or(0), Relaxed);
    }

    /// `loaded` must be in the order of loading, which is the order of the loader's own search.
    pub fn resolve(&self, loaded: &[Library]) {
        let Some((executable, shared)) = loaded.split_first() else { return };
        let global = libraries::symbol(self.name);
        // An executable that takes a function's address exports a stub for it. The stub jumps through a slot that
        // is about to be patched, so forwarding to it would recurse for ever.
        let is_stub = |address| executable.range.contains(&address) && super::imports::executable_imports(self.name);
        let defined_in =
            |library: &Library| libraries::symbol_in(library, self.name).filter(|at| library.range.contains(at));
        let address = global
            .filter(|&address| !is_stub(address))
            .or_else(|| global.and_then(|_| shared.iter().find_map(defined_in)));
        self.address.store(address.unwrap_or(0), Relaxed);
    }
}

pub struct Allocator {
    pub library: Library,
    pub is_glibc: bool,
    /// Those of `STATISTICS` that it defines. They are looked up at once, since a look must not wait for the loader.
    statistics: [Option<usize>; STATISTICS.len()],
}

const STATISTICS: [&CStr; 3] = [c"nallocx", c"mallctl", c"MallocExtension_GetNumericProperty"];

impl Allocator {
    /// One of jemalloc's or tcmalloc's functions for asking about the heap.
    pub fn function(&self, name: &CStr) -> Option<usize> {
        self.statistics[STATISTICS.iter().position(|known| *known == name)?]
    }
}

static ALLOCATOR: OnceLock<Allocator> = OnceLock::new();

pub fn find_allocator(loaded: &[Library], malloc: &Real) -> Option<&'static Allocator> {
    let library = loaded.iter().find(|library| library.range.contains(&malloc.address()))?.clone();
    let is_glibc = libraries::symbol(c"gnu_get_libc_version").is_some_and(|address| library.range.contains(&address));
    let statistics = STATISTICS.map(|name| libraries::symbol(name).filter(|address| library.range.contains(address)));
    Some(ALLOCATOR.get_or_init(|| Allocator { library, is_glibc, statistics }))
}

/// Whatever provides `malloc`. `None` if the hooks are not installed.
pub fn allocator() -> Option<&'static Allocator> {
    ALLOCATOR.get()
}
