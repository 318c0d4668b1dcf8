//! The CUDA driver: stand-ins for its allocation functions, and a few questions to put to it.
//!
//! No library imports these functions. Each copy of the CUDA runtime, shared or linked in, gets `cuGetProcAddress`
//! from `dlsym` and everything else from that, so those two hand out the stand-ins.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::mem::transmute;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use memwhy_record::{Device, GpuModel, Stage};

use super::events;
use crate::alloc::{self, Via, libraries};

/// Every function here takes at most five integers or pointers and returns zero on success.
type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> c_int;

struct StandIn {
    /// As `cuGetProcAddress` knows it, and as the library exports it.
    names: [&'static CStr; 2],
    real: &'static AtomicUsize,
    replacement: Function,
}

macro_rules! stand_ins {
    ($($name:literal $symbol:literal |$first:pat_param, $second:pat_param, $real:ident| $body:expr;)*) => {
        static STAND_INS: &[StandIn] = &[$({
            static REAL: AtomicUsize = AtomicUsize::new(0);
            unsafe extern "C" fn replacement(a: usize, b: usize, c: usize, d: usize, e: usize) -> c_int {
                // SAFETY: `REAL` is set before this is handed out, and the caller's arguments go on unchanged.
                let $real = || unsafe { transmute::<usize, Function>(REAL.load(Relaxed))(a, b, c, d, e) };
                let ($first, $second) = (a, b);
                $body
            }
            StandIn { names: [$name, $symbol], real: &REAL, replacement }
        }),*];
    };
}

stand_ins! {
    c"cuGetProcAddress" c"cuGetProcAddress_v2" |name, out, real| looked_up(real(), name, out);
    c"cuGetProcAddress" c"cuGetProcAddress" |name, out, real| looked_up(real(), name, out);
    c"cuInit" c"cuInit" |_, _, real| {
        alloc::harmlessly(|| (alloc::patch_new_libraries(), connect()));
        events::reach(Stage::Driver);
        real()
    };
    c"cuMemAlloc" c"cuMemAlloc_v2" |out, size, real| allocated(real(), out, size, Via::Driver);
    c"cuMemAllocAsync" c"cuMemAllocAsync" |out, size, real| allocated(real(), out, size, Via::DriverPool);
    c"cuMemAllocFromPoolAsync" c"cuMemAllocFromPoolAsync" |out, size, real| allocated(real(), out, size, Via::DriverPool);
    c"cuMemHostAlloc" c"cuMemHostAlloc" |out, size, real| allocated(real(), out, size, Via::Pinned);
    c"cuMemFree" c"cuMemFree_v2" |address, _, real| freeing(address, real);
    c"cuMemFreeAsync" c"cuMemFreeAsync" |address, _, real| freeing(address, real);
    c"cuMemFreeHost" c"cuMemFreeHost" |address, _, real| freeing(address, real);
    c"cuStreamBeginCapture" c"cuStreamBeginCapture_v2" |_, _, real| capturing(true, real());
    c"cuStreamEndCapture" c"cuStreamEndCapture" |_, _, real| capturing(false, real());
}

static WATCHED: AtomicBool = AtomicBool::new(false);

/// The stand-ins have been tried against a mock driver only, so they wait to be asked for.
pub fn may_watch() -> bool {
    static ASKED: OnceLock<bool> = OnceLock::new();
    *ASKED.get_or_init(|| std::env::var_os("MEMWHY_WATCH_CUDA_DRIVER").is_some_and(|value| value == "1"))
}

pub fn is_watched() -> bool {
    WATCHED.load(Relaxed)
}

/// A stand-in serves one real function. Another version of it, such as that for per-thread streams, is left alone.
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
    let device = if via == Via::Pinned { Some(Device::HOST) } else { current_device() };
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

fn capturing(begins: bool, error: c_int) -> c_int {
    events::CAPTURING.store(begins && error == 0, Relaxed);
    error
}

const QUESTIONS: [&CStr; 8] = [
    c"cuCtxGetDevice",
    c"cuDeviceGetCount",
    c"cuDevicePrimaryCtxGetState",
    c"cuDeviceGetUuid",
    c"cuDriverGetVersion",
    c"cuModuleGetLoadingMode",
    c"cuDeviceGetName",
    c"cuDeviceGetAttribute",
];
static ANSWERERS: OnceLock<[Option<usize>; QUESTIONS.len()]> = OnceLock::new();

/// Finds the functions that are asked later, when the loader must not be called.
pub fn connect() {
    if ANSWERERS.get().is_some() {
        return;
    }
    if let Some(driver) = libraries::list().0.iter().find(|library| library.name().starts_with("libcuda.so")) {
        libraries::keep_loaded(driver);
        let _ = ANSWERERS.set(QUESTIONS.map(|name| libraries::symbol_in(driver, name)));
    }
}

/// None of these functions starts the driver or makes a context; before `cuInit` they fail.
///
/// # Safety
/// The arguments must suit the function.
unsafe fn ask(name: &CStr, [a, b, c]: [usize; 3]) -> Option<()> {
    let function = ANSWERERS.get()?[QUESTIONS.iter().position(|question| *question == name)?]?;
    // SAFETY: the caller's promise.
    (unsafe { transmute::<usize, Function>(function)(a, b, c, 0, 0) } == 0).then_some(())
}

/// For the functions whose one argument receives an integer.
fn ask_for_number(name: &CStr) -> Option<u32> {
    let mut number = 0u32;
    // SAFETY: only such functions are named.
    unsafe { ask(name, [&raw mut number as usize, 0, 0]) }.map(|()| number)
}

fn current_device() -> Option<Device> {
    Some(Device::cuda(ask_for_number(c"cuCtxGetDevice")?.try_into().ok()?))
}

pub fn version() -> Option<u32> {
    ask_for_number(c"cuDriverGetVersion")
}

pub fn loads_lazily() -> bool {
    ask_for_number(c"cuModuleGetLoadingMode") == Some(2)
}

/// The devices on which this process has a context, with their UUIDs: NVML numbers them differently.
pub fn devices_in_use() -> Vec<(Device, [u8; 16])> {
    let describe = |ordinal: u8| {
        let (mut flags, mut active, mut uuid) = (0u32, 0i32, [0u8; 16]);
        // SAFETY: these are the documented arguments; a device's handle is its ordinal.
        unsafe {
            ask(c"cuDevicePrimaryCtxGetState", [ordinal.into(), &raw mut flags as usize, &raw mut active as usize])?;
            ask(c"cuDeviceGetUuid", [uuid.as_mut_ptr() as usize, ordinal.into(), 0])?;
        }
        (active != 0).then_some((Device::cuda(ordinal), uuid))
    };
    (0..ask_for_number(c"cuDeviceGetCount").unwrap_or(0).min(128) as u8).filter_map(describe).collect()
}

pub fn models() -> Vec<GpuModel> {
    const CAPABILITY_ATTRIBUTES: [usize; 2] = [75, 76];
    let describe = |(device, _): (Device, [u8; 16])| {
        let (ordinal, mut name, mut capability) = (device.0 as usize - 1, [0u8; 128], [0i32; 2]);
        // SAFETY: these are the documented arguments, and the name's last byte stays zero.
        unsafe {
            ask(c"cuDeviceGetName", [name.as_mut_ptr() as usize, name.len() - 1, ordinal])?;
            for (number, attribute) in capability.iter_mut().zip(CAPABILITY_ATTRIBUTES) {
                ask(c"cuDeviceGetAttribute", [std::ptr::from_mut(number) as usize, attribute, ordinal])?;
            }
        }
        let name = CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into_owned();
        Some(GpuModel { device: device.0, name, compute_capability: format!("{}.{}", capability[0], capability[1]) })
    };
    devices_in_use().into_iter().filter_map(describe).collect()
}
