//! The loaded native libraries.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::ops::{ControlFlow, Range};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use libc::{Elf64_Phdr, dl_phdr_info};
use memwhy_system::file_name;

use super::fork_gate;

/// The loader's count of loads when it was last waited for.
static SETTLED_LOADS: AtomicU64 = AtomicU64::new(0);

/// A library as the loader describes it. The loader's lock keeps it loaded for as long as this exists.
pub struct Loaded<'a> {
    pub path: &'a CStr,
    pub base: usize,
    pub headers: &'a [Elf64_Phdr],
    /// How many libraries the process has loaded and unloaded so far.
    pub loads: u64,
    pub unloads: u64,
}

/// Visits the executable, and the libraries that were there at the last [`settle`]. `visit` must not call into the
/// loader, which would take its locks in the wrong order.
///
/// glibc lists a library before it has relocated it, or made a slot for its thread-local storage, and
/// `dl_iterate_phdr` itself can crash on the missing slot. New libraries come last, so it is stopped short of them.
pub fn for_each_loaded(mut visit: impl FnMut(&Loaded) -> ControlFlow<()>) {
    type Visit<'a> = &'a mut dyn FnMut(&Loaded) -> ControlFlow<()>;
    unsafe extern "C" fn callback(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and `visit` is the pointer given to it below.
        unsafe {
            let info = &*info;
            let loaded = Loaded {
                path: if info.dlpi_name.is_null() { c"" } else { CStr::from_ptr(info.dlpi_name) },
                base: info.dlpi_addr as usize,
                headers: std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
                loads: info.dlpi_adds,
                unloads: info.dlpi_subs,
            };
            (*visit.cast::<Visit>())(&loaded).is_break().into()
        }
    }
    // A panic must not unwind through the loader, which would keep its lock.
    let (mut panic, mut visited) = (None, 0);
    let mut visit: Visit = &mut |loaded| {
        catch_unwind(AssertUnwindSafe(|| visit(loaded))).unwrap_or_else(|payload| {
            panic = Some(payload);
            ControlFlow::Break(())
        })?;
        visited += 1;
        // After `dlmopen`, glibc's count of unloads can be below zero.
        let settled = settled_loads().wrapping_sub(loaded.unloads).cast_signed();
        if visited < settled { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    // SAFETY: `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(callback), (&raw mut visit).cast()) };
    if let Some(payload) = panic {
        resume_unwind(payload);
    }
}

impl Loaded<'_> {
    pub fn segments(&self, kind: u32) -> impl Iterator<Item = (&Elf64_Phdr, Range<usize>)> {
        self.headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.base.wrapping_add(header.p_vaddr as usize);
            (header, start..start + header.p_memsz as usize)
        })
    }

    pub fn build_id(&self) -> Option<String> {
        let is_readable = |notes: &Range<usize>| {
            let mut segments = self.segments(libc::PT_LOAD).filter(|(header, _)| header.p_flags & libc::PF_R != 0);
            segments.any(|(_, range)| range.start <= notes.start && notes.end <= range.end)
        };
        self.segments(libc::PT_NOTE).filter(|(_, notes)| is_readable(notes)).find_map(|(header, notes)| {
            // SAFETY: the notes lie within a readable segment of a library that stays loaded meanwhile.
            let notes = unsafe { std::slice::from_raw_parts(notes.start as *const u8, notes.len()) };
            memwhy_system::symbols::build_id(notes, header.p_align)
        })
    }

    pub fn range(&self) -> Range<usize> {
        let ranges = self.segments(libc::PT_LOAD).map(|(_, range)| range);
        ranges.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end)).unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Library {
    /// Empty for the executable.
    pub path: String,
    pub base: usize,
    pub range: Range<usize>,
}

impl Library {
    pub fn name(&self) -> &str {
        if self.path.is_empty() { "the executable" } else { file_name(&self.path) }
    }

    /// The C and C++ runtimes.
    pub fn is_runtime(&self) -> bool {
        ["libc.so", "libstdc++.so"].iter().any(|name| self.name().starts_with(name))
    }

    /// An extension module's own name may say little, so it goes with its package's: `cupy_backends/runtime`.
    pub fn label(&self) -> String {
        let module = self.name().split_once(".cpython-").or(self.name().split_once(".abi3")).map(|(module, _)| module);
        let package = self
            .path
            .split_once("-packages/")
            .and_then(|(_, inside)| inside.split_once('/'))
            .map(|(package, _)| package);
        package.zip(module).map_or_else(|| self.name().to_owned(), |(package, module)| format!("{package}/{module}"))
    }
}

impl From<&Loaded<'_>> for Library {
    fn from(loaded: &Loaded) -> Self {
        Self { path: loaded.path.to_string_lossy().into_owned(), base: loaded.base, range: loaded.range() }
    }
}

/// It changes whenever [`for_each_loaded`] has more to visit.
pub fn settled_loads() -> u64 {
    SETTLED_LOADS.load(SeqCst)
}

/// Waits for every `dlopen` that other threads have begun, so the GIL must not be held. It costs next to nothing when
/// no library has been loaded since the last call.
pub fn settle() {
    let Some(_no_fork) = fork_gate::outside_fork() else { return };
    let mut loads = 0;
    for_each_loaded(|loaded| {
        loads = loaded.loads;
        ControlFlow::Break(())
    });
    if loads > settled_loads() {
        // SAFETY: `dladdr` only fills in `info`. It takes the lock that `dlopen` holds throughout.
        unsafe {
            let mut info = std::mem::zeroed();
            libc::dladdr(settle as *const c_void, &mut info);
        }
        SETTLED_LOADS.fetch_max(loads, SeqCst);
    }
}

pub fn glibc_version() -> String {
    // SAFETY: the call returns a static C string.
    unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy().into_owned()
}

/// In the order of loading, with the loader's count of unloads.
pub fn list() -> (Vec<Library>, u64) {
    let (mut libraries, mut unloads) = (Vec::new(), 0);
    for_each_loaded(|loaded| {
        libraries.push(loaded.into());
        unloads = loaded.unloads;
        ControlFlow::Continue(())
    });
    (libraries, unloads)
}

/// The library that holds `address`, from a list sorted by address.
pub fn containing(sorted: &[Library], address: usize) -> Option<&Library> {
    sorted
        .get(sorted.partition_point(|library| library.range.end <= address))
        .filter(|found| found.range.contains(&address))
}

/// The address of a global symbol.
pub fn symbol(name: &CStr) -> Option<usize> {
    // SAFETY: the name is a C string. A miss leaves a message for `dlerror`, which is cleared.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) as usize;
        libc::dlerror();
        (address != 0).then_some(address)
    }
}

/// The address of a symbol in one loaded library or those that it needs.
pub fn symbol_in(library: &Library, name: &CStr) -> Option<usize> {
    let path = std::ffi::CString::new(library.path.as_str()).ok()?;
    // SAFETY: `RTLD_NOLOAD` loads nothing, so no code runs; the handle is closed once.
    unsafe {
        let handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOLOAD | libc::RTLD_LAZY);
        let address = if handle.is_null() { 0 } else { libc::dlsym(handle, name.as_ptr()) as usize };
        if !handle.is_null() {
            libc::dlclose(handle);
        }
        libc::dlerror();
        (address != 0).then_some(address)
    }
}

/// Loads a library for good.
pub fn load(name: &CStr) -> Option<Library> {
    // SAFETY: callers name only libraries that are made to be loaded into any process. The handle is never closed.
    unsafe {
        let handle = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY);
        libc::dlerror();
        // A library is found again by the name that it was loaded under.
        (!handle.is_null()).then(|| Library { path: name.to_string_lossy().into_owned(), base: 0, range: 0..0 })
    }
}

/// For a library whose functions will be called later, whatever the program does with its own handles.
pub fn keep_loaded(library: &Library) {
    if let Ok(path) = std::ffi::CString::new(library.path.as_str()) {
        // SAFETY: `RTLD_NOLOAD` loads nothing, so no code runs. The handle is never closed.
        unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOLOAD | libc::RTLD_LAZY) };
    }
}

/// The exported function that contains `address`.
pub fn exported_name(address: usize) -> Option<String> {
    // SAFETY: `dladdr` only fills in `info`, with a C string or null for the name.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(address as *const c_void, &mut info);
        (!info.dli_sname.is_null()).then(|| CStr::from_ptr(info.dli_sname).to_string_lossy().into_owned())
    }
}
