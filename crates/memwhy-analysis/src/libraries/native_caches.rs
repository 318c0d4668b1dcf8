//! The caches of PyTorch's native libraries, by the functions or the library that allocate for them.

use memwhy_record::{Device, Site, SiteKind, Unheld};

pub struct NativeCache {
    pub contents: &'static str,
    /// Parts of the names of native functions.
    functions: &'static [&'static str],
    /// The start of a library's file name.
    library: Option<&'static str>,
    is_on_gpu: bool,
    pub why: &'static str,
    pub fix: &'static str,
}

impl NativeCache {
    pub fn owns(&self, site: &Site, unheld: &Unheld) -> bool {
        let is_named =
            unheld.native_stack.iter().any(|frame| self.functions.iter().any(|name| frame.function.contains(name)));
        let is_in_place = site.kind() == SiteKind::Native && (site.device != Device::HOST.0) == self.is_on_gpu;
        is_in_place && (is_named || self.is_in_library(site))
    }

    pub fn is_in_library(&self, site: &Site) -> bool {
        self.library.is_some_and(|name| site.library.starts_with(name))
    }
}

pub static ALL: [NativeCache; 4] = [
    NativeCache {
        contents: "the profiler's events",
        functions: &["torch::profiler::", "torch::autograd::profiler::", "libkineto::"],
        library: None,
        is_on_gpu: false,
        why: "`torch.profiler` keeps an event for every operator for as long as it records, and makes a larger copy of them all as it stops.",
        fix: "Record a few steps only: pass `schedule=torch.profiler.schedule(wait=1, warmup=1, active=3, repeat=1)`, and call the \
            profiler's `step()` after each.",
    },
    NativeCache {
        contents: "oneDNN's primitives",
        functions: &["dnnl::", "dnnl_", "ideep::"],
        library: None,
        is_on_gpu: false,
        why: "On the CPU, oneDNN compiles a primitive for each new shape of input to each operator, and keeps a thousand of them.",
        fix: "Pad or resize the inputs to a few sizes. Or run with `ONEDNN_PRIMITIVE_CACHE_CAPACITY=0 LRU_CACHE_CAPACITY=1`, which \
            compiles them anew each time.",
    },
    NativeCache {
        contents: "cuDNN's plans",
        functions: &["cudnn_frontend::"],
        library: Some("libcudnn"),
        is_on_gpu: false,
        why: "PyTorch keeps a cuDNN execution plan in RAM for each new shape of input to each convolution, up to 10,000.",
        fix: "Pad the inputs to a few sizes. Or lower `TORCH_CUDNN_V8_API_LRU_CACHE_LIMIT`, say to 100, so that older plans are made anew.",
    },
    NativeCache {
        contents: "cuFFT's plans",
        functions: &[],
        library: Some("libcufft"),
        is_on_gpu: true,
        why: "PyTorch keeps a cuFFT plan for each new length, up to 4,096. Their memory is outside its allocator, so `empty_cache()` cannot free it.",
        fix: "Pad the signals to a few lengths, such as powers of two. Or set `torch.backends.cuda.cufft_plan_cache[0].max_size = 8`.",
    },
];
