//! Under `memwhy fit`, learns the sizes that are asked of PyTorch's CUDA allocator.
//!
//! The allocator reports only a block's own size, which may be a MiB more than the request. Scaled up from a batch of
//! four, that would be most of the error.
#![allow(unsafe_code)]

use std::mem::transmute;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::platform::checked::Checked;
use crate::platform::imports::Import;
use crate::platform::libraries::{self, Library, Loaded};
use crate::tracking::trace::{self, CUDA_REQUEST, CudaRequest};

/// `c10::Allocator` begins with its two destructors and `allocate`.
const ALLOCATE: usize = 2 * size_of::<usize>();

/// It takes the place for its result, the allocator and the size.
type Allocate = unsafe extern "C-unwind" fn(usize, usize, usize) -> usize;

static REAL: AtomicUsize = AtomicUsize::new(0);

/// Where the allocator's table of virtual functions has `allocate`. It asks the loader, so it comes before the patching.
pub fn find(settled: &[Library]) -> Option<usize> {
    let is_wanted = trace::is_on() && REAL.load(SeqCst) == 0;
    let library = settled.iter().find(|library| is_wanted && library.name() == "libc10_cuda.so")?;
    let variable = libraries::symbol_in(library, c"_ZN3c104cuda20CUDACachingAllocator9allocatorE")?;
    let mut memory = Checked::open();
    let allocator = memory.word(variable)?;
    let slot = memory.word(allocator)?.checked_add(ALLOCATE)?;
    [slot, memory.word(slot)?].iter().all(|address| library.range.contains(address)).then_some(slot)
}

/// Does nothing unless `slot` is in this library.
pub fn patch(loaded: &Loaded, slot: usize) {
    let Some(entry) = Import::of_virtual_function(loaded, slot) else { return };
    if REAL.compare_exchange(0, entry.binding(), SeqCst, SeqCst).is_ok() {
        // SAFETY: the library has settled, and `allocate` has had this signature and this place since PyTorch 1.0.
        unsafe { entry.redirect(loaded, allocate as *const () as usize) };
    }
}

unsafe extern "C-unwind" fn allocate(result: usize, allocator: usize, size: usize) -> usize {
    struct Forget;
    impl Drop for Forget {
        fn drop(&mut self) {
            CUDA_REQUEST.take();
        }
    }
    CUDA_REQUEST.set(CudaRequest { requested: Some(size as u64), reserved: 0 });
    // Running out is a C++ exception.
    let _forget = Forget;
    // SAFETY: `REAL` is set before this is installed, and the caller's arguments go on unchanged.
    unsafe { transmute::<usize, Allocate>(REAL.load(SeqCst))(result, allocator, size) }
}
