//! The native callers of an allocation.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memwhy_record::SiteKind;

use super::hooks::is_system_library;
use super::libraries::{self, Library};

const DEPTH: usize = 4;

/// Return addresses, innermost first, from the library that asked for the memory. Unused entries are zero.
pub type NativeStack = [usize; DEPTH];

struct Span(AtomicUsize, AtomicUsize);

impl Span {
    const fn empty() -> Self {
        Self(AtomicUsize::new(0), AtomicUsize::new(0))
    }

    fn set(&self, library: &Library) {
        self.0.store(library.range.start, Relaxed);
        self.1.store(library.range.len(), Relaxed);
    }

    fn contains(&self, address: usize) -> bool {
        address.wrapping_sub(self.0.load(Relaxed)) < self.1.load(Relaxed)
    }
}

/// The probe and the C, C++ and CUDA runtimes, which allocate for their callers.
static GO_BETWEENS: [Span; 6] = [const { Span::empty() }; 6];
static PYTHON: Span = Span::empty();
static C10: Span = Span::empty();
static C10_CUDA: Span = Span::empty();
static NUMPY: Span = Span::empty();

pub fn learn_libraries(sorted: &[Library]) {
    let own = libraries::containing(sorted, learn_libraries as *const () as usize);
    let go_betweens = own
        .into_iter()
        .chain(sorted.iter().filter(|library| is_system_library(library) || library.name().starts_with("libcudart")));
    GO_BETWEENS.iter().zip(go_betweens).for_each(|(span, library)| span.set(library));
    for library in sorted {
        match library.name() {
            _ if is_python(library) => PYTHON.set(library),
            "libc10.so" => C10.set(library),
            "libc10_cuda.so" => C10_CUDA.set(library),
            name if name.starts_with("_multiarray_umath.") => NUMPY.set(library),
            _ => {}
        }
    }
}

pub fn is_cuda_allocator(address: usize) -> bool {
    C10_CUDA.contains(address)
}

pub fn is_python(library: &Library) -> bool {
    library.range.contains(&(pyo3::ffi::Py_IsInitialized as *const () as usize))
}

unsafe extern "C" {
    fn _Unwind_Backtrace(step: extern "C" fn(*mut c_void, *mut c_void) -> c_int, state: *mut c_void) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
}

struct Capture {
    stack: NativeStack,
    depth: usize,
    aligned: bool,
    kind: SiteKind,
}

/// `aligned` says that the call was `posix_memalign`, which is how libc10 gets the storage of a tensor.
pub fn capture(caller: Option<usize>, aligned: bool) -> (SiteKind, NativeStack) {
    match caller.map(|caller| (kind_of(caller, aligned), caller)) {
        Some((kind, caller)) if kind != SiteKind::Native => (kind, [caller, 0, 0, 0]),
        _ => unwind(aligned),
    }
}

fn kind_of(caller: usize, aligned: bool) -> SiteKind {
    match () {
        () if PYTHON.contains(caller) => SiteKind::Python,
        () if NUMPY.contains(caller) => SiteKind::Array,
        () if C10.contains(caller) && aligned => SiteKind::Tensor,
        () => SiteKind::Native,
    }
}

fn unwind(aligned: bool) -> (SiteKind, NativeStack) {
    extern "C" fn step(context: *mut c_void, capture: *mut c_void) -> c_int {
        const GO_ON: c_int = 0;
        const STOP: c_int = 5;
        // SAFETY: the unwinder passes its own context and the pointer given to it below.
        let (address, capture) = unsafe { (_Unwind_GetIP(context), &mut *capture.cast::<Capture>()) };
        if capture.depth == 0 {
            if GO_BETWEENS.iter().any(|span| span.contains(address)) {
                return GO_ON;
            }
            capture.kind = kind_of(address, capture.aligned);
        }
        capture.stack[capture.depth] = address;
        capture.depth += 1;
        // Unwinding is most of a sample's cost, and for Python, NumPy and tensors the Python stack says it all.
        if capture.kind == SiteKind::Native && capture.depth < DEPTH && !PYTHON.contains(address) {
            GO_ON
        } else {
            STOP
        }
    }
    let mut capture = Capture { stack: [0; DEPTH], depth: 0, aligned, kind: SiteKind::Native };
    // SAFETY: `capture` outlives the call, and the unwinder only reads this thread's stack.
    unsafe { _Unwind_Backtrace(step, (&raw mut capture).cast()) };
    (capture.kind, capture.stack)
}
