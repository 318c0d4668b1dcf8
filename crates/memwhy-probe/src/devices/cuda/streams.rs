//! Which stream PyTorch is working on.
#![allow(unsafe_code)]

use std::mem::transmute;
use std::sync::OnceLock;

use memwhy_record::Device;

use crate::platform::libraries::{self, Library};

/// `c10::cuda::CUDAStream`, which is returned in two registers.
#[repr(C)]
struct Stream {
    device: u64,
    id: i64,
}

static GET_CURRENT: OnceLock<usize> = OnceLock::new();

/// Finds the function that is asked later, when the loader must not be called.
pub(super) fn connect(loaded: &[Library]) {
    let library = loaded.iter().find(|library| library.name() == "libc10_cuda.so");
    let found = library.and_then(|it| libraries::symbol_in(it, c"_ZN3c104cuda20getCurrentCUDAStreamEa"));
    found.into_iter().for_each(|address| _ = GET_CURRENT.set(address));
}

/// Zero for the default stream, or if PyTorch cannot say. Only for a thread that is in one of PyTorch's CUDA calls on
/// this device: otherwise asking might start CUDA, or throw.
pub(super) fn current(device: Device) -> i64 {
    let Some((&function, ordinal)) = GET_CURRENT.get().zip(i8::try_from(device.0 - 1).ok()) else { return 0 };
    // SAFETY: the symbol's name gives its argument. Once PyTorch uses the device, it only reads a thread-local table.
    unsafe { transmute::<usize, extern "C-unwind" fn(i8) -> Stream>(function)(ordinal).id }
}
