//! The replacements for the allocator's functions. Each forwards to the real one and notes what happened.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::mem::transmute;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use memwhy_record::{Device, Stage};

use super::forwarding::{
    Pointer, allocating, allocating_aligned, cuda_changed, freeing, in_backward, mapping, reallocating, remapping,
};
use super::{callbacks, daemon_threads, driver, shared_memory};
use crate::devices::cuda::{self, allocator, events, nccl, segments, stages};
use crate::platform::imports;
use crate::platform::libraries::{self, Library};
use crate::platform::real::{self, Real};
use crate::tracking::{Via, native_stack, opened, track, untrack};

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Malloc,
    /// C++'s operators, where the allocator replaces them.
    Operator,
    /// libstdc++'s own operators. They only call `malloc` and `free`, so going there directly wins back what the hooks cost.
    Shortcut,
    Mmap,
    /// The calls with which a server gives up root.
    Identity,
    /// Only the interpreter's own calls, and those of its modules that load libraries.
    Interpreter,
    /// Every library but the interpreter.
    Extensions,
    /// These are defined by libraries that are loaded later, and hooked in the one of PyTorch's that calls them.
    CudaAllocator,
    CudaOperators,
    Bindings,
}

impl Scope {
    fn only_in(self) -> Option<&'static str> {
        match self {
            Self::CudaAllocator => Some("libc10_cuda.so"),
            Self::CudaOperators => Some("libtorch_cuda.so"),
            Self::Bindings => Some("libtorch_python.so"),
            _ => None,
        }
    }
}

pub struct Hook {
    pub real: &'static Real,
    pub replacement: usize,
    /// If a library has this bound to something else, none of its imports may be patched.
    pub must_agree: bool,
    /// Whether an import that the loader has not bound yet is sure to get the real function.
    pub takes_unbound: bool,
    scope: Scope,
}

/// Declares each hook, with the real function in scope under the name given before `=>`. A gate is entered first.
macro_rules! hooks {
    ($($scope:ident $symbol:literal fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty, $real:ident $(behind $gate:ident)? => $body:expr;)*) => {
        $(mod $name {
            use super::*;
            // SAFETY: the section holds only writable data.
            #[unsafe(link_section = "hook_data")]
            pub static REAL: Real = Real::new($symbol);
            /// `C-unwind` lets `std::bad_alloc` and thread cancellation pass through.
            // SAFETY: the section holds only code. Side by side, the hooks take few entries of the TLB.
            #[unsafe(link_section = "hook_code")]
            pub unsafe extern "C-unwind" fn hook($($argument: $type),*) -> $result {
                // SAFETY: a hook is installed only once `REAL` is resolved, and has the real function's signature. The caller's
                // arguments go on unchanged, so its duties are met as they would be without the hook.
                let $real = move || unsafe {
                    transmute::<usize, unsafe extern "C-unwind" fn($($type),*) -> $result>(REAL.address())($($argument),*)
                };
                $body
            }
        })*
        pub fn all() -> &'static [Hook] {
            static ALL: std::sync::OnceLock<Vec<Hook>> = std::sync::OnceLock::new();
            ALL.get_or_init(|| vec![$(Hook {
                real: &$name::REAL,
                replacement: [$($gate as *const (),)? $name::hook as *const ()][0] as usize,
                must_agree: Scope::$scope == Scope::Malloc,
                takes_unbound: Scope::$scope != Scope::Shortcut,
                scope: Scope::$scope,
            }),*])
        }
    };
}

type Realloc = unsafe extern "C-unwind" fn(Pointer, usize) -> Pointer;

/// It is passed by value.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct NcclId([u8; 128]);

macro_rules! in_nccl {
    ($real:ident) => {{
        static CALLS: AtomicU32 = AtomicU32::new(0);
        nccl::calling(&CALLS, $real)
    }};
}

hooks! {
    Malloc c"malloc" fn malloc(size: usize) -> Pointer, real => allocating(size, real);
    Malloc c"calloc" fn calloc(count: usize, size: usize) -> Pointer, real => allocating(count.saturating_mul(size), real);
    Malloc c"aligned_alloc" fn aligned_alloc(align: usize, size: usize) -> Pointer, real => allocating(size, real);
    Malloc c"memalign" fn memalign(align: usize, size: usize) -> Pointer, real => allocating(size, real);
    Malloc c"valloc" fn valloc(size: usize) -> Pointer, real => allocating(size, real);
    Malloc c"posix_memalign" fn posix_memalign(out: *mut Pointer, align: usize, size: usize, caller: usize) -> c_int, real behind posix_memalign_gate => {
        // SAFETY: it is read only once the real function has written it.
        allocating_aligned(size, caller, real, move || unsafe { *out })
    };
    Malloc c"realloc" fn realloc(block: Pointer, size: usize) -> Pointer, _real => {
        // SAFETY: this is the real function, and any size may be asked of it.
        reallocating(block, size, |size| unsafe { transmute::<usize, Realloc>(REAL.address())(block, size) })
    };
    Malloc c"free" fn free(block: Pointer) -> (), real => freeing(block, real);
    Operator c"_Znwm" fn new(size: usize) -> Pointer, real => allocating(size, real);
    Operator c"_Znam" fn new_array(size: usize) -> Pointer, real => allocating(size, real);
    Operator c"_ZdlPv" fn delete(block: Pointer) -> (), real => freeing(block, real);
    Operator c"_ZdaPv" fn delete_array(block: Pointer) -> (), real => freeing(block, real);
    Operator c"_ZdlPvm" fn delete_sized(block: Pointer, size: usize) -> (), real => freeing(block, real);
    Operator c"_ZdaPvm" fn delete_array_sized(block: Pointer, size: usize) -> (), real => freeing(block, real);
    Shortcut c"_Znwm" fn plain_new(size: usize) -> Pointer, real => {
        // SAFETY: any size may be asked for. After a refusal the real operator calls the handler or throws.
        Some(unsafe { malloc::hook(size.max(1)) }).filter(|block| !block.is_null()).unwrap_or_else(real)
    };
    // SAFETY: this is all that the real operator does.
    Shortcut c"_ZdlPv" fn plain_delete(block: Pointer) -> (), _real => unsafe { free::hook(block) };
    // SAFETY: as above.
    Shortcut c"_ZdlPvm" fn plain_delete_sized(block: Pointer, size: usize) -> (), _real => unsafe { free::hook(block) };
    Mmap c"mmap" fn mmap(at: Pointer, length: usize, access: c_int, flags: c_int, file: c_int, offset: i64) -> Pointer, real => mapping(length, access, flags, real);
    Mmap c"mmap64" fn mmap64(at: Pointer, length: usize, access: c_int, flags: c_int, file: c_int, offset: i64) -> Pointer, real => mapping(length, access, flags, real);
    Mmap c"munmap" fn munmap(at: Pointer, length: usize) -> c_int, real => {
        untrack(|tracker| tracker.unmap(at as usize, length));
        real()
    };
    // The last argument is variadic, which on these platforms is passed like any other.
    Mmap c"mremap" fn mremap(at: Pointer, old: usize, length: usize, flags: c_int, to: Pointer) -> Pointer, real => remapping(at, old, length, real);
    // `import` and ctypes call this straight after `dlopen`, so a new library is patched before it is first called.
    // Hooking `dlopen` itself would break the caller's RPATH.
    Interpreter c"dlsym" fn dlsym(handle: Pointer, name: *const c_char) -> Pointer, real => {
        callbacks::call(|it| (it.on_new_libraries)());
        looked_up(name, real())
    };
    Extensions c"dlsym" fn extension_dlsym(handle: Pointer, name: *const c_char) -> Pointer, real behind dlsym_gate => looked_up(name, real());
    // The last argument is variadic, which on these platforms is passed like any other.
    Interpreter c"open64" fn open(path: *const c_char, flags: c_int, mode: u32) -> c_int, real => {
        let descriptor = real();
        // SAFETY: the call succeeded, so the path is a C string.
        (descriptor >= 0).then(|| opened::note_opened(unsafe { CStr::from_ptr(path) }, flags));
        descriptor
    };
    // Workers leave through `os._exit`, which skips `atexit`.
    Interpreter c"_exit" fn exit(code: c_int) -> (), real => {
        callbacks::call(|it| (it.before_sudden_exit)(code));
        real()
    };
    Interpreter c"pthread_exit" fn end_thread(result: Pointer) -> (), real => {
        daemon_threads::prepare_to_end();
        real()
    };
    Identity c"setuid" fn setuid(user: u32) -> c_int, real => changing_user(user, real);
    Identity c"seteuid" fn seteuid(user: u32) -> c_int, real => changing_user(user, real);
    Identity c"setreuid" fn setreuid(owner: u32, user: u32) -> c_int, real => changing_user(user, real);
    Identity c"setresuid" fn setresuid(owner: u32, user: u32, saved: u32) -> c_int, real => changing_user(user, real);
    // The caching allocator calls this for every allocation and free, profiler or not.
    CudaAllocator c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE" fn report_cuda(block: Pointer, change: i64, total: usize, reserved: usize, device: usize) -> (), real => {
        cuda_changed(block, change, [total, reserved], cuda_device(device));
        real()
    };
    CudaAllocator c"_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE" fn report_refusal(size: usize, total: usize, reserved: usize, device: usize) -> (), real => {
        track(0, size, Via::Cuda, cuda_device(device));
        real()
    };
    // Before torch 2.0 the totals were signed.
    CudaAllocator c"_ZN3c1027reportMemoryUsageToProfilerEPvlllNS_6DeviceE" fn report_cuda_signed(block: Pointer, change: i64, total: usize, reserved: usize, device: usize) -> (), real => {
        cuda_changed(block, change, [total, reserved], cuda_device(device));
        real()
    };
    CudaAllocator c"_ZN3c1027reportOutOfMemoryToProfilerElllNS_6DeviceE" fn report_refusal_signed(size: usize, total: usize, reserved: usize, device: usize) -> (), real => {
        track(0, size, Via::Cuda, cuda_device(device));
        real()
    };
    CudaAllocator c"pthread_mutex_lock" fn lock_mutex(mutex: *mut libc::pthread_mutex_t) -> c_int, real => {
        // SAFETY: it is a mutex, as the real function requires.
        if allocator::must_not_wait() { unsafe { lock_soon_or_fail(mutex) } } else { real() }
    };
    // The first thing that PyTorch asks of CUDA.
    CudaAllocator c"cudaGetDeviceCount" fn count_devices(count: Pointer) -> c_int, real => {
        stages::reach(Stage::Driver);
        real()
    };
    CudaOperators c"cublasCreate_v2" fn create_cublas(handle: Pointer) -> c_int, real => {
        stages::reach(Stage::Cublas);
        real()
    };
    CudaOperators c"cudnnCreate" fn create_cudnn(handle: Pointer) -> c_int, real => {
        stages::reach(Stage::Cudnn);
        real()
    };
    CudaOperators c"cublasSetWorkspace_v2" fn set_workspace(handle: Pointer, workspace: usize, size: usize) -> c_int, real => {
        events::note_workspace(workspace);
        real()
    };
    CudaOperators c"cudaStreamBeginCapture" fn begin_capture(stream: Pointer, mode: c_int) -> c_int, real => {
        let error = real();
        events::capturing(error == 0);
        (error == 0).then(segments::capture_began);
        error
    };
    CudaOperators c"cudaStreamEndCapture" fn end_capture(stream: Pointer, graph: Pointer) -> c_int, real => {
        events::capturing(false);
        let error = real();
        (error == 0).then(events::graph_captured);
        error
    };
    CudaOperators c"cudaGraphLaunch" fn replay_graph(graph: Pointer, stream: Pointer) -> c_int, real => {
        events::graph_replayed();
        real()
    };
    CudaOperators c"cudaGraphExecDestroy" fn destroy_graph(graph: Pointer) -> c_int, real => {
        events::graph_destroyed();
        real()
    };
    CudaOperators c"ncclCommInitRank" fn nccl_init(made: Pointer, ranks: c_int, id: NcclId, rank: c_int) -> c_int, real => in_nccl!(real);
    CudaOperators c"ncclCommInitRankConfig" fn nccl_init_with_config(made: Pointer, ranks: c_int, id: NcclId, rank: c_int, config: Pointer) -> c_int, real => in_nccl!(real);
    // These take at most eight integers and pointers, and spare ones are harmless.
    CudaOperators c"ncclCommInitAll" fn nccl_init_all(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize) -> c_int, real => in_nccl!(real);
    CudaOperators c"ncclCommInitRankScalable" fn nccl_init_scalable(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize) -> c_int, real => in_nccl!(real);
    CudaOperators c"ncclAllReduce" fn nccl_all_reduce(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize) -> c_int, real => in_nccl!(real);
    CudaOperators c"ncclAllGather" fn nccl_all_gather(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize) -> c_int, real => in_nccl!(real);
    CudaOperators c"ncclReduceScatter" fn nccl_reduce_scatter(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize) -> c_int, real => in_nccl!(real);
    CudaOperators c"ncclReduce" fn nccl_reduce(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize) -> c_int, real => in_nccl!(real);
    CudaOperators c"ncclBcast" fn nccl_broadcast_in_place(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize) -> c_int, real => in_nccl!(real);
    CudaOperators c"ncclBroadcast" fn nccl_broadcast(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize) -> c_int, real => in_nccl!(real);
    CudaOperators c"ncclAlltoAll" fn nccl_all_to_all(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize) -> c_int, real => in_nccl!(real);
    CudaOperators c"ncclSend" fn nccl_send(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize) -> c_int, real => in_nccl!(real);
    CudaOperators c"ncclRecv" fn nccl_receive(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize) -> c_int, real => in_nccl!(real);
    CudaOperators c"ncclGroupEnd" fn nccl_end_group() -> c_int, real => nccl::ending_group(real);
    // Here a C++ error becomes Python's: the GIL is held, the allocator's lock is not, and no frame has ended yet.
    Bindings c"PyErr_SetString" fn raise(class: Pointer, message: *const c_char) -> (), real => {
        // SAFETY: the message is a C string, as the real function requires.
        let text = unsafe { CStr::from_ptr(message) }.to_bytes();
        shared_memory::note_if_full(text);
        let unreported = cuda::unreported_refusal(text).inspect(|&(device, size)| track(0, size, Via::Cuda, device));
        if unreported.is_some() || allocator::is_unobserved_failure(text) {
            callbacks::call(|it| _ = pyo3::Python::try_attach(it.on_out_of_memory));
        }
        real()
    };
    // `Engine::execute`, as of torch 2.11 and 2.16. Its arguments are all integers and pointers, and spare ones are harmless.
    Bindings c"_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_" fn execute(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize, i: usize, j: usize, k: usize, l: usize) -> usize, real => {
        in_backward(real)
    };
    Bindings c"_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_b" fn execute_with_flag(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize, i: usize, j: usize, k: usize, l: usize) -> usize, real => {
        in_backward(real)
    };
}

/// C++ turns the failure into an exception, and PyTorch turns that into Python's.
///
/// # Safety
/// `mutex` must be one that is in use.
#[cold]
#[inline(never)]
unsafe fn lock_soon_or_fail(mutex: *mut libc::pthread_mutex_t) -> c_int {
    const PATIENCE: Duration = Duration::from_millis(20);
    let began = Instant::now();
    loop {
        // SAFETY: the caller's promise.
        match unsafe { libc::pthread_mutex_trylock(mutex) } {
            libc::EBUSY if began.elapsed() < PATIENCE => std::thread::sleep(PATIENCE / 200),
            result => return result,
        }
    }
}

fn changing_user(user: u32, real: impl FnOnce() -> c_int) -> c_int {
    callbacks::call(|it| (it.before_changing_user)(user));
    real()
}

/// A `c10::Device` is a type and an index. The rest of its register is undefined, where a `u16`'s would be taken for zero.
fn cuda_device(device: usize) -> Device {
    Device::cuda((device >> 8) as u8)
}

fn looked_up(name: *const c_char, found: Pointer) -> Pointer {
    // SAFETY: `dlsym` has just found something by this name, so it is a C string.
    if found.is_null() { found } else { driver::substitute(unsafe { CStr::from_ptr(name) }, found as usize) as Pointer }
}

/// With `RTLD_DEFAULT` or `RTLD_NEXT` (0 and -1), `dlsym` goes by who calls it, so those calls must leave no frame here.
// SAFETY: it changes only a scratch register and jumps to a function of the same signature. `Real` begins with the address.
#[unsafe(naked)]
unsafe extern "C" fn dlsym_gate() {
    std::arch::naked_asm!(
        "lea rax, [rdi + 1]",
        "cmp rax, 1",
        "ja {hook}",
        "jmp qword ptr [rip + {real}]",
        hook = sym extension_dlsym::hook,
        real = sym extension_dlsym::REAL,
    )
}

/// Passes the return address as a fourth argument, which the real function ignores. For a tensor that saves unwinding.
// SAFETY: it changes only a scratch register, and jumps to a function that takes the caller's arguments and that one.
#[unsafe(naked)]
#[unsafe(link_section = "hook_code")]
unsafe extern "C" fn posix_memalign_gate() {
    std::arch::naked_asm!("mov rcx, [rsp]", "jmp {hook}", hook = sym posix_memalign::hook)
}

pub fn for_library(library: &Library) -> impl Iterator<Item = &'static Hook> {
    let (name, allocator) = (library.name(), real::allocator());
    let in_allocator = move |address| allocator.is_some_and(|allocator| allocator.library.range.contains(&address));
    // The unwinder and the loader allocate while they hold locks that a hook would need.
    let exempt = library.range.contains(&(for_library as *const () as usize))
        || ["libgcc_s", "libunwind", "ld-"].iter().any(|prefix| name.starts_with(prefix))
        || allocator.is_some_and(|allocator| !allocator.is_glibc && allocator.library == *library);
    let interpreter =
        native_stack::is_python(library) || name.starts_with("_ctypes.") || name.starts_with("_cffi_backend.");
    all().iter().filter(move |hook| {
        let applies = match hook.scope {
            Scope::Malloc | Scope::Mmap | Scope::Identity => true,
            Scope::Operator => in_allocator(hook.real.address()),
            Scope::Shortcut => !library.is_runtime(),
            Scope::Interpreter => interpreter,
            Scope::Extensions => {
                driver::may_watch() && !interpreter && !library.is_runtime() && !name.starts_with("libdl.")
            }
            scope => scope.only_in() == Some(name),
        };
        applies && !exempt && hook.real.address() != 0
    })
}

pub fn resolve_late(loaded: &[Library]) {
    for hook in all().iter().filter(|hook| hook.real.address() == 0) {
        if let Some(library) = loaded.iter().find(|library| hook.scope.only_in() == Some(library.name())) {
            hook.real.resolve_from(library);
        }
    }
    if let Some(runtime) = loaded.iter().find(|library| library.name().starts_with("libstdc++.so"))
        && plain_new::REAL.address() == 0
        && has_plain_operators(runtime)
    {
        libraries::keep_loaded(runtime);
        all().iter().filter(|hook| hook.scope == Scope::Shortcut).for_each(|hook| hook.real.resolve_in(runtime));
    }
}

/// The runtime's operators call each other through its imports, and a program may have replaced any of them.
fn has_plain_operators(runtime: &Library) -> bool {
    let own = |name| [libraries::symbol_in(runtime, name).unwrap_or(0); 2];
    let allowed = [
        (c"_Znwm", own(c"_Znwm")),
        (c"_ZdlPv", own(c"_ZdlPv")),
        (c"malloc", [malloc::REAL.address(), malloc::hook as *const () as usize]),
        (c"free", [free::REAL.address(), free::hook as *const () as usize]),
    ];
    allowed.iter().all(|(name, allowed)| imports::bindings(runtime, name).iter().all(|bound| allowed.contains(bound)))
}

pub fn resolve_global(loaded: &[Library]) -> &'static Real {
    let is_global = |hook: &&Hook| hook.scope.only_in().is_none() && hook.scope != Scope::Shortcut;
    all().iter().filter(is_global).for_each(|hook| hook.real.resolve(loaded));
    &malloc::REAL
}

/// Tells those who depend on a hook that it is in place.
pub fn announce_hooks() {
    lock_mutex::REAL.is_hooked.load(Relaxed).then(allocator::note_mutex_hooked);
}

/// `None` until PyTorch's CUDA allocator is loaded.
pub fn sees_cuda_allocator() -> Option<bool> {
    let reporters = [&report_cuda::REAL, &report_cuda_signed::REAL];
    count_devices::REAL.is_hooked.load(Relaxed).then(|| reporters.iter().any(|real| real.is_hooked.load(Relaxed)))
}
