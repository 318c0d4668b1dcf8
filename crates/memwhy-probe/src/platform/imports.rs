//! The slots through which a library calls the functions of others.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::mm::{MprotectFlags, mprotect};

use super::arch::PAGE;
use super::libraries::{self, Library, Loaded};

const JUMP_SLOT: u32 = 7;
/// With `GLOB_DAT` and `R_X86_64_64`.
const ADDRESS_RELOCATIONS: [u32; 3] = [JUMP_SLOT, 6, 1];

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

pub struct Import {
    name: *const c_char,
    slot: usize,
    /// The loader fills this kind of slot in at the first call.
    pub is_lazy: bool,
    /// The library has a definition of its own.
    pub defined: bool,
}

impl Import {
    /// An entry in a C++ class's table is such a slot too, with no name. `None` unless it is in this library.
    pub fn of_virtual_function(loaded: &Loaded, slot: usize) -> Option<Self> {
        let is_inside = loaded.segments(libc::PT_LOAD).any(|(_, range)| range.contains(&slot));
        (is_inside && slot.is_multiple_of(8)).then_some(Self {
            name: c"".as_ptr(),
            slot,
            is_lazy: false,
            defined: true,
        })
    }

    pub fn binding(&self) -> usize {
        // SAFETY: a relocation's slot is an aligned word in a loaded segment, which the loader also writes whole.
        unsafe { AtomicUsize::from_ptr(self.slot as *mut usize) }.load(Ordering::Relaxed)
    }

    pub fn is_named(&self, name: &CStr) -> bool {
        // SAFETY: both are C strings; the first lives in the library's string table.
        unsafe { *self.name == *name.as_ptr() && libc::strcmp(self.name, name.as_ptr()) == 0 }
    }

    /// Says whether the slot could be written.
    ///
    /// # Safety
    /// `loaded` must be this import's library, fully relocated, and `replacement` a function of the same signature.
    pub unsafe fn redirect(&self, loaded: &Loaded, replacement: usize) -> bool {
        let is_writable = loaded
            .segments(libc::PT_LOAD)
            .any(|(header, range)| header.p_flags & libc::PF_W != 0 && range.contains(&self.slot));
        let is_sealed = loaded
            .segments(libc::PT_GNU_RELRO)
            .any(|(_, range)| (range.start / PAGE * PAGE..range.end / PAGE * PAGE).contains(&self.slot));
        // SAFETY: the page holds data of a library that cannot be unloaded meanwhile, and gets its protection back.
        unsafe {
            let protect = |flags| !is_sealed || mprotect((self.slot / PAGE * PAGE) as *mut _, PAGE, flags).is_ok();
            let is_open = is_writable && protect(MprotectFlags::READ | MprotectFlags::WRITE);
            if is_open {
                AtomicUsize::from_ptr(self.slot as *mut usize).store(replacement, Ordering::Release);
                protect(MprotectFlags::READ);
            }
            is_open
        }
    }
}

#[repr(C)]
struct Relocation {
    offset: usize,
    info: u64,
    addend: i64,
}

pub fn imports<'a>(loaded: &'a Loaded) -> impl Iterator<Item = Import> + 'a {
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
        Some(Import {
            name: (strings + symbol.st_name as usize) as _,
            slot,
            is_lazy: kind == JUMP_SLOT,
            defined: symbol.st_shndx != 0,
        })
    })
}
