//! The replacements for the allocator's functions. Each forwards to the real one and notes what happened.
//!
//! A hook never takes the GIL, which would deadlock against C++ mutexes. It records a free before doing it, since
//! another thread may get the same address at once. It unwinds before it locks, since the unwinder takes the
//! loader's lock.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};
use std::mem::transmute;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};

use memwhy_record::{Clock, Device, SiteKind};

use super::libraries::{self, Library};
use super::real::{self, Real};
use super::tracker::Allocation;
use super::{LARGE, TRACKER, Tracker, Via, fork, may_be_tracked, native_stack, patch, sampler};
use crate::layout::cpython::frames::PythonStack;
use crate::own_heap;

type Pointer = *mut c_void;

static TRACKING: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Malloc,
    /// C++'s operators, which need hooks only where the allocator replaces them. libstdc++'s call `malloc`.
    Operator,
    Mmap,
    /// Only the interpreter's own calls, and those of its modules that load libraries.
    Interpreter,
    /// Defined by a library that is loaded later, and hooked in PyTorch's CUDA allocator only.
    CudaAllocator,
}

pub struct Hook {
    pub real: &'static Real,
    pub replacement: usize,
    /// If a library has this bound to something else, none of its imports may be patched.
    pub must_agree: bool,
    scope: Scope,
}

/// Declares each hook with the real function in scope under the name given after `=>`.
macro_rules! hooks {
    ($($scope:ident $symbol:literal fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty, $real:ident => $body:expr;)*) => {
        $(mod $name {
            use super::*;
            pub static REAL: Real = Real::new($symbol);
            /// `C-unwind` lets `std::bad_alloc` and thread cancellation pass through.
            pub unsafe extern "C-unwind" fn hook($($argument: $type),*) -> $result {
                // SAFETY: a hook is installed only once `REAL` is resolved, and has the real function's signature.
                let real = unsafe { transmute::<usize, unsafe extern "C-unwind" fn($($type),*) -> $result>(REAL.address()) };
                // SAFETY: the caller's arguments go on unchanged, so its duties are met as they would be without the hook.
                let $real = || unsafe { real($($argument),*) };
                $body
            }
        })*
        fn all() -> &'static [Hook] {
            static ALL: std::sync::OnceLock<Vec<Hook>> = std::sync::OnceLock::new();
            ALL.get_or_init(|| vec![$(Hook {
                real: &$name::REAL,
                replacement: $name::hook as *const () as usize,
                must_agree: Scope::$scope == Scope::Malloc,
                scope: Scope::$scope,
            }),*])
        }
    };
}

hooks! {
    Malloc c"malloc" fn malloc(size: usize) -> Pointer, real => allocated(real(), size, Via::Malloc);
    Malloc c"calloc" fn calloc(count: usize, size: usize) -> Pointer, real => allocated(real(), count.saturating_mul(size), Via::Malloc);
    Malloc c"aligned_alloc" fn aligned_alloc(align: usize, size: usize) -> Pointer, real => allocated(real(), size, Via::Malloc);
    Malloc c"memalign" fn memalign(align: usize, size: usize) -> Pointer, real => allocated(real(), size, Via::Malloc);
    Malloc c"valloc" fn valloc(size: usize) -> Pointer, real => allocated(real(), size, Via::Malloc);
    Malloc c"posix_memalign" fn posix_memalign(out: *mut Pointer, align: usize, size: usize) -> c_int, real => {
        let error = real();
        // SAFETY: on success the real function has just written `*out`.
        allocated(if error == 0 { unsafe { *out } } else { std::ptr::null_mut() }, size, Via::Aligned);
        error
    };
    Malloc c"realloc" fn realloc(block: Pointer, size: usize) -> Pointer, real => reallocated(block, size, real);
    Malloc c"free" fn free(block: Pointer) -> (), real => freeing(block, real);
    Operator c"_Znwm" fn new(size: usize) -> Pointer, real => allocated(real(), size, Via::Malloc);
    Operator c"_Znam" fn new_array(size: usize) -> Pointer, real => allocated(real(), size, Via::Malloc);
    Operator c"_ZdlPv" fn delete(block: Pointer) -> (), real => freeing(block, real);
    Operator c"_ZdaPv" fn delete_array(block: Pointer) -> (), real => freeing(block, real);
    Operator c"_ZdlPvm" fn delete_sized(block: Pointer, size: usize) -> (), real => freeing(block, real);
    Operator c"_ZdaPvm" fn delete_array_sized(block: Pointer, size: usize) -> (), real => freeing(block, real);
    Mmap c"mmap" fn mmap(at: Pointer, length: usize, access: c_int, flags: c_int, file: c_int, offset: i64) -> Pointer, real => mapped(real(), length, Via::of_mapping(access, flags));
    Mmap c"mmap64" fn mmap64(at: Pointer, length: usize, access: c_int, flags: c_int, file: c_int, offset: i64) -> Pointer, real => mapped(real(), length, Via::of_mapping(access, flags));
    Mmap c"munmap" fn munmap(at: Pointer, length: usize) -> c_int, real => {
        with_tracker(|tracker| tracker.unmap(at as usize, length));
        real()
    };
    // The last argument is variadic, which on these platforms is passed like any other.
    Mmap c"mremap" fn mremap(at: Pointer, old: usize, length: usize, flags: c_int, to: Pointer) -> Pointer, real => remapped(at, old, length, real);
    // `import` and ctypes call this straight after `dlopen`, so a new library is patched before it is first called.
    // Hooking `dlopen` itself would break the caller's RPATH.
    Interpreter c"dlsym" fn dlsym(handle: Pointer, name: *const c_char) -> Pointer, real => {
        harmlessly(patch::patch_new_libraries);
        real()
    };
    // Workers leave through `os._exit`, which skips `atexit`.
    Interpreter c"_exit" fn exit(code: c_int) -> (), real => {
        harmlessly(crate::lifecycle::before_sudden_exit);
        real()
    };
    // The caching allocator calls this for every allocation and free, profiler or not.
    CudaAllocator c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE" fn report_cuda(block: Pointer, change: i64, total: usize, reserved: usize, device: u16) -> (), real => {
        cuda_changed(block, change, Device::cuda((device >> 8) as u8));
        real()
    };
}

/// The C and C++ runtimes.
pub fn is_system_library(library: &Library) -> bool {
    ["libc.so", "libstdc++.so"].iter().any(|name| library.name().starts_with(name))
}

pub fn for_library(library: &Library) -> impl Iterator<Item = &'static Hook> {
    let (name, allocator) = (library.name(), real::allocator());
    let in_allocator = move |address| allocator.is_some_and(|allocator| allocator.library.range.contains(&address));
    // The unwinder and the loader allocate while they hold locks that a hook would need.
    let exempt = library.range.contains(&(install as *const () as usize))
        || ["libgcc_s", "libunwind", "ld-"].iter().any(|prefix| name.starts_with(prefix))
        || allocator.is_some_and(|allocator| !allocator.is_glibc && allocator.library == *library);
    let interpreter =
        native_stack::is_python(library) || name.starts_with("_ctypes.") || name.starts_with("_cffi_backend.");
    all().iter().filter(move |hook| {
        let applies = match hook.scope {
            Scope::Malloc | Scope::Mmap => true,
            Scope::Operator => in_allocator(hook.real.address()),
            Scope::Interpreter => interpreter,
            Scope::CudaAllocator => name == "libc10_cuda.so",
        };
        applies && !exempt && hook.real.address() != 0
    })
}

pub fn resolve_late(loaded: &[Library]) {
    for hook in all().iter().filter(|hook| hook.scope == Scope::CudaAllocator && hook.real.address() == 0) {
        if let Some(library) = loaded.iter().find(|library| library.name() == "libc10_cuda.so") {
            hook.real.resolve_from(library);
        }
    }
}

/// Starts tracking, and proves that an allocation by the interpreter is seen.
pub fn install(clock: Clock) -> Result<(), &'static str> {
    let (loaded, _) = libraries::list();
    all().iter().filter(|hook| hook.scope != Scope::CudaAllocator).for_each(|hook| hook.real.resolve(&loaded));
    real::find_allocator(&loaded, &malloc::REAL).ok_or("malloc was not found in any loaded library")?;
    TRACKER.with(|tracker| tracker.clock = clock);
    fork::protect_locks();
    TRACKING.store(true, Ordering::SeqCst);
    patch::patch_new_libraries();

    let tracked = || TRACKER.with(|tracker| tracker.blocks().filter(|(_, block)| block.size > LARGE as u64).count());
    let before = tracked();
    // SAFETY: the caller holds the GIL, and the block is freed once.
    let during = unsafe {
        let block = pyo3::ffi::PyMem_Malloc(LARGE + 1);
        let during = tracked();
        // Freeing a block this size would raise glibc's mmap threshold; shrinking it first does not.
        pyo3::ffi::PyMem_Free(pyo3::ffi::PyMem_Realloc(block, 1024));
        during
    };
    if during <= before || tracked() != before {
        stop();
        return Err("the interpreter's calls to malloc could not be intercepted");
    }
    Ok(())
}

/// From here on the hooks only forward.
pub fn stop() {
    TRACKING.store(false, Ordering::SeqCst);
}

#[inline(always)]
fn allocated(block: Pointer, size: usize, via: Via) -> Pointer {
    if size >= LARGE || sampler::picks(size) {
        track(block as usize, size, via, Device::HOST);
    }
    block
}

#[inline(always)]
fn freeing(block: Pointer, real: impl FnOnce()) {
    if may_be_tracked(block as usize) {
        forget(block as usize);
    }
    real();
}

#[cold]
#[inline(never)]
fn forget(address: usize) -> Option<super::Block> {
    with_tracker(|tracker| tracker.remove(address)).flatten()
}

#[inline(always)]
fn reallocated(block: Pointer, size: usize, real: impl FnOnce() -> Pointer) -> Pointer {
    let old = if may_be_tracked(block as usize) { forget(block as usize) } else { None };
    let moved = real();
    if let Some(old) = old.filter(|_| moved.is_null() && size > 0) {
        with_tracker(|tracker| tracker.insert(block as usize, old));
    }
    allocated(moved, size, Via::Malloc)
}

fn mapped(start: Pointer, length: usize, via: Via) -> Pointer {
    if start != libc::MAP_FAILED {
        track(start as usize, length.next_multiple_of(4096), via, Device::HOST);
    } else if via == Via::Mmap {
        track(0, length, via, Device::HOST);
    }
    start
}

fn remapped(start: Pointer, old_length: usize, length: usize, real: impl FnOnce() -> Pointer) -> Pointer {
    let old = with_tracker(|tracker| tracker.unmap(start as usize, old_length)).flatten();
    let moved = real();
    match old {
        Some(old) if moved == libc::MAP_FAILED => _ = with_tracker(|tracker| tracker.insert(start as usize, old)),
        Some(old) => _ = mapped(moved, length, old.via),
        None => {}
    }
    moved
}

#[inline(always)]
fn cuda_changed(block: Pointer, change: i64, device: Device) {
    if change < 0 {
        freeing(block, || ());
    } else if change as usize >= LARGE || sampler::picks(change as usize) {
        track(block as usize, change as usize, Via::Cuda, device);
    }
}

/// A null `address` is a refused request.
#[cold]
#[inline(never)]
fn track(address: usize, size: usize, via: Via, device: Device) {
    let weight = if size >= LARGE || via.is_mapping() { size as u64 } else { sampler::weigh(size) };
    harmlessly(|| {
        let Some(no_fork) = fork::outside_fork() else { return };
        let (kind, native) = if via == Via::Cuda {
            (SiteKind::Tensor, Default::default())
        } else {
            native_stack::capture(via == Via::Aligned)
        };
        drop(no_fork);
        let kind = if matches!(via, Via::MappedFile | Via::Reservation) { SiteKind::Mapping } else { kind };
        let allocation = Allocation { address, size: size as u64, weight, via, device, kind, native };
        let python = PythonStack::of_this_thread();
        TRACKER.with(|tracker| tracker.allocate(&allocation, &python));
    });
}

fn with_tracker<R>(action: impl FnOnce(&mut Tracker) -> R) -> Option<R> {
    harmlessly(|| TRACKER.with(action)).flatten()
}

/// Keeps `errno`, and turns tracking off rather than let a fault of the probe's reach the program.
fn harmlessly<R>(action: impl FnOnce() -> R) -> Option<R> {
    if !TRACKING.load(Ordering::Relaxed) {
        return None;
    }
    // SAFETY: `errno` is this thread's own.
    let (errno, saved) = unsafe { (libc::__errno_location(), *libc::__errno_location()) };
    let result = catch_unwind(AssertUnwindSafe(action)).ok();
    if result.is_none() || own_heap::exhausted() {
        stop();
    }
    // SAFETY: as above.
    unsafe { *errno = saved };
    result
}

pub fn is_tracking() -> bool {
    TRACKING.load(Ordering::Relaxed)
}
