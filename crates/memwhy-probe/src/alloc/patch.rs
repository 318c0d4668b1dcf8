//! Points each library's imports of the allocator at the hooks.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ffi::{CStr, c_char};
use std::ops::{ControlFlow, Range};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use rustix::mm::{MprotectFlags, mprotect};

use super::hooks::{self, Hook};
use super::libraries::{self, Library, Loaded};
use super::{TRACKER, fork, native_stack};
use crate::lock::Lock;

const JUMP_SLOT: u32 = 7;
/// With `GLOB_DAT` and `R_X86_64_64`.
const ADDRESS_RELOCATIONS: [u32; 3] = [JUMP_SLOT, 6, 1];

/// The load addresses of the libraries that are done, valid while the count of unloads stays the same.
pub static PATCHED: Lock<(BTreeSet<usize>, u64)> = Lock::new((BTreeSet::new(), 0));
static LOADS_SEEN: AtomicU64 = AtomicU64::new(0);

/// Costs next to nothing when no library has been loaded since the last call.
pub fn patch_new_libraries() {
    let Some(_no_fork) = fork::outside_fork() else { return };
    if libraries::load_count() == LOADS_SEEN.load(Ordering::Relaxed) {
        return;
    }
    // A library is listed before it is relocated. Patching it then would be undone or, worse, added to.
    let (mut settled, (loads, unloads)) = libraries::list();
    libraries::wait_for_loader();
    settled.sort_by_key(|library| library.range.start);
    native_stack::learn_libraries(&settled);
    TRACKER.with(|tracker| tracker.sites.set_libraries(&settled));
    hooks::resolve_late(&settled);

    let mut complete = true;
    libraries::for_each_loaded(|loaded| {
        complete = loaded.unloads == unloads;
        if !complete {
            return ControlFlow::Break(());
        }
        if let Some(library) = libraries::containing(&settled, loaded.range().start) {
            PATCHED.with(|(done, unloads_then)| {
                if std::mem::replace(unloads_then, unloads) != unloads {
                    done.clear();
                }
                if done.insert(library.range.start) {
                    patch(loaded, library);
                }
            });
        }
        ControlFlow::Continue(())
    });
    if complete {
        LOADS_SEEN.store(loads, Ordering::Relaxed);
    }
}

fn patch(loaded: &Loaded, library: &Library) {
    let wanted: Vec<&Hook> = hooks::for_library(library).collect();
    if wanted.is_empty() {
        return;
    }
    let mut changes = Vec::new();
    for import in imports(loaded) {
        let Some(hook) = wanted.iter().find(|hook| import.is_named(hook.real.name)) else { continue };
        let current = import.binding();
        let unbound = import.kind == JUMP_SLOT && library.range.contains(&current) && !import.defined;
        // A library's own definition, not yet bound, could go either way; only glibc's is known to yield.
        let yields = import.kind == JUMP_SLOT && library.range.contains(&current) && hooks::is_system_library(library);
        if current == hook.real.address() || hook.takes_unbound && (unbound || yields) {
            changes.push((import.slot, hook.replacement));
        } else if import.kind == JUMP_SLOT && current != hook.replacement && hook.must_agree {
            // This library is bound to an allocator of its own, and must not be given a mixture of the two.
            return;
        }
    }
    let page = rustix::param::page_size();
    let read_only: Vec<Range<usize>> = loaded
        .segments(libc::PT_GNU_RELRO)
        .map(|(_, range)| range.start / page * page..range.end / page * page)
        .collect();
    let writable = |slot| {
        loaded.segments(libc::PT_LOAD).any(|(header, range)| header.p_flags & libc::PF_W != 0 && range.contains(&slot))
    };
    for (slot, replacement) in changes.into_iter().filter(|&(slot, _)| writable(slot)) {
        let sealed = read_only.iter().any(|range| range.contains(&slot));
        // SAFETY: the page holds data of a library that is fully loaded and cannot be unloaded meanwhile, and gets its
        // protection back. The hook has the signature of the function that it replaces.
        unsafe {
            let protect = |flags| !sealed || mprotect((slot / page * page) as *mut _, page, flags).is_ok();
            if protect(MprotectFlags::READ | MprotectFlags::WRITE) {
                AtomicUsize::from_ptr(slot as *mut usize).store(replacement, Ordering::Release);
                protect(MprotectFlags::READ);
            }
        }
    }
}

/// Whether the executable calls `name` through a slot of its own.
pub fn executable_imports(name: &CStr) -> bool {
    let mut found = false;
    libraries::for_each_loaded(|loaded| {
        found = imports(loaded).any(|import| import.is_named(name) && !import.defined);
        ControlFlow::Break(())
    });
    found
}

/// Where a library's imports of `name` lead now.
pub fn bindings(library: &Library, name: &CStr) -> Vec<usize> {
    let mut found = Vec::new();
    libraries::for_each_loaded(|loaded| {
        if loaded.base == library.base {
            found.extend(imports(loaded).filter(|import| import.is_named(name)).map(|import| import.binding()));
        }
        ControlFlow::Continue(())
    });
    found
}

struct Import {
    name: *const c_char,
    slot: usize,
    kind: u32,
    defined: bool,
}

impl Import {
    fn binding(&self) -> usize {
        // SAFETY: a relocation's slot is an aligned word in a loaded segment, which the loader also writes whole.
        unsafe { AtomicUsize::from_ptr(self.slot as *mut usize) }.load(Ordering::Relaxed)
    }
    fn is_named(&self, name: &CStr) -> bool {
        // SAFETY: both are C strings; the first lives in the library's string table.
        unsafe { *self.name == *name.as_ptr() && libc::strcmp(self.name, name.as_ptr()) == 0 }
    }
}

#[repr(C)]
struct Relocation {
    offset: usize,
    info: u64,
    addend: i64,
}

fn imports<'a>(loaded: &'a Loaded) -> impl Iterator<Item = Import> + 'a {
    const PLTRELSZ: usize = 2;
    const STRTAB: usize = 5;
    const SYMTAB: usize = 6;
    const RELA: usize = 7;
    const RELASZ: usize = 8;
    const JMPREL: usize = 23;
    const RELACOUNT: usize = 0x6fff_fff9;

    let dynamic = loaded.segments(libc::PT_DYNAMIC).next().map_or(&[][..], |(_, range)| {
        // SAFETY: the dynamic segment of a loaded library is an array of tag and value pairs.
        unsafe { std::slice::from_raw_parts(range.start as *const [usize; 2], range.len() / 16) }
    });
    let value =
        |tag| dynamic.iter().take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag).map(|entry| entry[1]);
    // glibc makes these absolute in place, except where the segment is read-only.
    let address = |tag| value(tag).map(|at| if at < loaded.base { at + loaded.base } else { at });
    let table = |start, size| match (address(start), value(size)) {
        // SAFETY: the loader has just gone through this same table.
        (Some(start), Some(size)) => unsafe { std::slice::from_raw_parts(start as *const Relocation, size / 24) },
        _ => &[],
    };
    // Relative relocations come first and name no symbol; skipping them leaves megabytes of pages untouched.
    let named = table(RELA, RELASZ).get(value(RELACOUNT).unwrap_or(0)..).unwrap_or_default();
    let tables = address(SYMTAB).zip(address(STRTAB));
    named.iter().chain(table(JMPREL, PLTRELSZ)).filter_map(move |relocation| {
        let ((symbols, strings), kind) = (tables?, relocation.info as u32);
        let slot = loaded.base.wrapping_add(relocation.offset);
        if !ADDRESS_RELOCATIONS.contains(&kind) || relocation.addend != 0 || !slot.is_multiple_of(8) {
            return None;
        }
        // SAFETY: a relocation's symbol index lies within the symbol table.
        let symbol = unsafe { &*(symbols as *const libc::Elf64_Sym).add((relocation.info >> 32) as usize) };
        Some(Import { name: (strings + symbol.st_name as usize) as _, slot, kind, defined: symbol.st_shndx != 0 })
    })
}
