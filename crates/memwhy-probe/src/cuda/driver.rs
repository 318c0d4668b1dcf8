//! Stand-ins for the CUDA driver's allocation functions.
//!
//! No library imports these functions. Each copy of the CUDA runtime, shared or linked in, gets `cuGetProcAddress`
//! from `dlsym` and everything else from that, so those two hand out the stand-ins.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::mem::transmute;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use memwhy_record::{Device, Stage};

use super::{events, queries};
use crate::alloc::{self, Via};

/// Every function here takes at most five integers or pointers and returns zero on success.
pub(super) type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> c_int;

struct StandIn {
    /// As `cuGetProcAddress` knows it, and as the library exports it.
    names: [&'static CStr; 2],
    real: &'static AtomicUsize,
    replacement: Function,
}

macro_rules! stand_ins {
    ($($name:literal $symbol:literal |$arguments:pat_param, $real:ident| $body:expr;)*) => {
        static STAND_INS: &[StandIn] = &[$({
            static REAL: AtomicUsize = AtomicUsize::new(0);
            unsafe extern "C" fn replacement(a: usize, b: usize, c: usize, d: usize, e: usize) -> c_int {
                // SAFETY: `REAL` is set before this is handed out, and the caller's arguments go on unchanged.
                let $real = || unsafe { transmute::<usize, Function>(REAL.load(Relaxed))(a, b, c, d, e) };
                let $arguments = [a, b, c, d, e];
                $body
            }
            StandIn { names: [$name, $symbol], real: &REAL, replacement }
        }),*];
    };
}

// A name is listed twice where the driver has a second function for per-thread default streams.
stand_ins! {
    c"cuGetProcAddress" c"cuGetProcAddress_v2" |[name, out, ..], real| looked_up(real(), name, out);
    c"cuGetProcAddress" c"cuGetProcAddress" |[name, out, ..], real| looked_up(real(), name, out);
    c"cuInit" c"cuInit" |_, real| {
        alloc::harmlessly(|| (alloc::patch_new_libraries(), queries::connect()));
        events::reach(Stage::Driver);
        real()
    };
    c"cuMemAlloc" c"cuMemAlloc_v2" |[out, size, ..], real| allocated(real(), out, size, Via::Driver);
    c"cuMemAllocAsync" c"cuMemAllocAsync" |[out, size, ..], real| allocated(real(), out, size, Via::DriverPool);
    c"cuMemAllocAsync" c"cuMemAllocAsync_ptsz" |[out, size, ..], real| allocated(real(), out, size, Via::DriverPool);
    c"cuMemAllocFromPoolAsync" c"cuMemAllocFromPoolAsync" |[out, size, ..], real| allocated(real(), out, size, Via::DriverPool);
    c"cuMemAllocFromPoolAsync" c"cuMemAllocFromPoolAsync_ptsz" |[out, size, ..], real| allocated(real(), out, size, Via::DriverPool);
    c"cuMemHostAlloc" c"cuMemHostAlloc" |[out, size, ..], real| allocated(real(), out, size, Via::Pinned);
    c"cuMemFree" c"cuMemFree_v2" |[address, ..], real| freeing(address, real);
    c"cuMemFreeAsync" c"cuMemFreeAsync" |[address, ..], real| freeing(address, real);
    c"cuMemFreeAsync" c"cuMemFreeAsync_ptsz" |[address, ..], real| freeing(address, real);
    c"cuMemFreeHost" c"cuMemFreeHost" |[address, ..], real| freeing(address, real);
    c"cuMemCreate" c"cuMemCreate" |[out, _, properties, ..], real| created(real(), out, properties);
    c"cuMemMap" c"cuMemMap" |[address, size, _, handle, _], real| mapped(real(), address, size, handle);
    c"cuMemUnmap" c"cuMemUnmap" |[address, size, ..], real| {
        alloc::with_tracker(|tracker| tracker.unmap_from_driver(address..address.saturating_add(size)));
        real()
    };
    c"cuMemRelease" c"cuMemRelease" |[handle, ..], real| {
        alloc::with_tracker(|tracker| tracker.cuda.unmapped_handles.remove(&handle));
        real()
    };
}

static WATCHED: AtomicBool = AtomicBool::new(false);

/// `MEMWHY_WATCH_CUDA_DRIVER=0` leaves the driver alone, for a program whose other tools stand in for it too.
pub fn may_watch() -> bool {
    static ALLOWED: OnceLock<bool> = OnceLock::new();
    *ALLOWED.get_or_init(|| std::env::var_os("MEMWHY_WATCH_CUDA_DRIVER").is_none_or(|value| value != "0"))
}

pub fn is_watched() -> bool {
    WATCHED.load(Relaxed)
}

/// A stand-in serves one real function. Any further version of it is left alone.
fn stand_in_for(name: &CStr, kind_of_name: usize, found: usize) -> usize {
    let serves = |stand_in: &&StandIn| {
        stand_in.names[kind_of_name] == name
            && stand_in.real.compare_exchange(0, found, Relaxed, Relaxed).err().is_none_or(|real| real == found)
    };
    if found == 0 || STAND_INS.iter().any(|stand_in| stand_in.replacement as usize == found) {
        return found;
    }
    STAND_INS
        .iter()
        .find(serves)
        .inspect(|_| WATCHED.store(true, Relaxed))
        .map_or(found, |stand_in| stand_in.replacement as usize)
}

/// What `dlsym` should return for `name`, given what it found.
pub fn substitute(name: &CStr, found: usize) -> usize {
    if name.to_bytes().starts_with(b"cu") && alloc::is_tracking() && may_watch() {
        stand_in_for(name, 1, found)
    } else {
        found
    }
}

fn looked_up(error: c_int, name: usize, out: usize) -> c_int {
    if error == 0 {
        // SAFETY: the call succeeded, so `name` is a C string and `out` holds the function.
        unsafe {
            *(out as *mut usize) = stand_in_for(CStr::from_ptr(name as *const c_char), 0, *(out as *const usize))
        };
    }
    error
}

fn allocated(error: c_int, out: usize, size: usize, via: Via) -> c_int {
    let device = if via == Via::Pinned { Some(Device::HOST) } else { queries::current_device() };
    if let Some(device) = device.filter(|_| error == 0) {
        // SAFETY: the call succeeded, so `out` holds the address.
        alloc::driver_allocated(unsafe { *(out as *const usize) }, size, via, device);
    }
    error
}

fn freeing(address: usize, real: impl FnOnce() -> c_int) -> c_int {
    alloc::driver_freeing(address);
    real()
}

/// The virtual memory functions first make a block and then map it. They also map the host's memory and other
/// processes', so only a block that was made here, on a GPU, counts, and only once.
fn created(error: c_int, out: usize, properties: usize) -> c_int {
    const ON_DEVICE: i32 = 1;
    if error == 0 {
        // SAFETY: the call succeeded, so `out` holds the handle, and the properties begin with these four integers.
        let (handle, [_, _, location, ordinal]) = unsafe { (*(out as *const usize), *(properties as *const [i32; 4])) };
        if let Some(ordinal) = u8::try_from(ordinal).ok().filter(|_| location == ON_DEVICE) {
            alloc::with_tracker(|tracker| tracker.cuda.unmapped_handles.insert(handle, Device::cuda(ordinal)));
        }
    }
    error
}

fn mapped(error: c_int, address: usize, size: usize, handle: usize) -> c_int {
    let made_here = || alloc::with_tracker(|tracker| tracker.cuda.unmapped_handles.remove(&handle)).flatten();
    if let Some(device) = (error == 0).then(made_here).flatten() {
        alloc::driver_allocated(address, size, Via::DriverMapping, device);
    }
    error
}
