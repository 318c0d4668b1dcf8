//! What a probe learns from allocation tracking.

use prost::{Enumeration, Message};

#[derive(Clone, PartialEq, Message)]
pub struct ProbeStart {
    #[prost(double, tag = "1")]
    pub time: f64,
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    #[prost(uint32, tag = "3")]
    pub parent_pid: u32,
    /// The process began as a copy of its parent, and shares pages with it.
    #[prost(bool, tag = "4")]
    pub forked: bool,
    #[prost(string, tag = "5")]
    pub python_version: String,
    /// The library that provides `malloc`.
    #[prost(string, tag = "6")]
    pub allocator: String,
    /// These four are what launchers had put in the environment. Workers inherit them.
    #[prost(uint32, optional, tag = "7")]
    pub rank: Option<u32>,
    #[prost(uint32, optional, tag = "8")]
    pub local_rank: Option<u32>,
    #[prost(uint32, optional, tag = "9")]
    pub node_rank: Option<u32>,
    /// Only where `srun` started several tasks.
    #[prost(uint32, optional, tag = "10")]
    pub slurm_task: Option<u32>,
    /// The process, or the one that it was forked from, had memory before tracking began.
    #[prost(bool, tag = "11")]
    pub attached: bool,
}

/// A place that allocates. Blocks share a site when they agree in every field but `frames`, in their
/// innermost frame and in their two innermost frames of the user's own code.
#[derive(Clone, PartialEq, Message)]
pub struct Site {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(uint32, tag = "2")]
    pub device: u32,
    #[prost(enumeration = "SiteKind", tag = "3")]
    pub kind: i32,
    #[prost(enumeration = "Phase", tag = "4")]
    pub phase: i32,
    /// The file name of the native library that asked for the memory.
    #[prost(string, tag = "5")]
    pub library: String,
    /// The Python stack of the site's first block, innermost first.
    #[prost(message, repeated, tag = "6")]
    pub frames: Vec<Frame>,
    /// The id of its [`super::CallPath`].
    #[prost(uint32, optional, tag = "7")]
    pub path: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Enumeration)]
#[repr(i32)]
pub enum SiteKind {
    Native = 0,
    Tensor = 1,
    Array = 2,
    Python = 3,
    /// A mapping of a file or of shared memory.
    Mapping = 4,
    /// Page-locked host memory from the CUDA driver.
    Pinned = 5,
}

/// What the Python stack was in the middle of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Enumeration)]
#[repr(i32)]
pub enum Phase {
    Other = 0,
    Import = 1,
    Forward = 2,
    Backward = 3,
    Optimizer = 4,
    Deserialize = 5,
}

#[derive(Clone, PartialEq, Message)]
pub struct Frame {
    #[prost(string, tag = "1")]
    pub file: String,
    #[prost(uint32, tag = "2")]
    pub line: u32,
    #[prost(string, tag = "3")]
    pub function: String,
    /// In the user's own code, not in an installed package or the standard library.
    #[prost(bool, tag = "4")]
    pub own: bool,
    /// CRC-32 of the source file, where it is known to be the text that ran.
    #[prost(uint32, optional, tag = "5")]
    pub source_checksum: Option<u32>,
}

/// Live tracked bytes over the interval that ends at `time`. Sizes are as requested, touched or not.
#[derive(Clone, PartialEq, Message)]
pub struct Tick {
    #[prost(double, tag = "1")]
    pub time: f64,
    /// The largest sites.
    #[prost(message, repeated, tag = "2")]
    pub sites: Vec<Level>,
    /// All sites of each device, less mappings.
    #[prost(message, repeated, tag = "3")]
    pub devices: Vec<Level>,
    #[prost(uint64, tag = "4")]
    pub anonymous: u64,
    /// A bit for each [`Phase`] in which a tracked block was allocated.
    #[prost(uint32, tag = "5")]
    pub phases: u32,
    /// The call paths that have done more since they were last listed.
    #[prost(message, repeated, tag = "6")]
    pub work: Vec<super::Work>,
    /// Absent until PyTorch has captured one.
    #[prost(message, optional, tag = "7")]
    pub graphs: Option<CudaGraphs>,
    /// Of those of `sites` that allocated, each site's in order. The reader fills them in where a file has none.
    #[prost(message, repeated, tag = "8")]
    pub samples: Vec<Sample>,
    /// The seconds of it that the program's threads have had. The reader fills it in too.
    #[prost(double, optional, tag = "9")]
    pub processor_time: Option<f64>,
    #[prost(message, repeated, tag = "10")]
    pub releases: Vec<Release>,
    #[prost(message, repeated, tag = "11")]
    pub reads: Vec<Reads>,
}

/// A site's live bytes just after one of its own allocations: the latest since the sample before or, if it has freed
/// blocks meanwhile, the one that left least.
/// A sample ends with its tick, or sooner if the site reaches a new high.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Sample {
    #[prost(uint32, tag = "1")]
    pub site: u32,
    #[prost(float, tag = "2")]
    pub time: f32,
    /// How many blocks the site had allocated by the end of the sample. For small ones that is an estimate.
    #[prost(uint64, tag = "3")]
    pub allocations: u64,
    #[prost(uint64, tag = "4")]
    pub live: u64,
}

/// Most of what a loop had piled up at a site was freed.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Release {
    #[prost(uint32, tag = "1")]
    pub site: u32,
    /// The call path of the thread that freed it. A function that is returning is no longer on that.
    #[prost(uint32, tag = "2")]
    pub path: u32,
}

/// How many of a site's older blocks have been touched since it last doubled, going by one page of each.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Reads {
    #[prost(uint32, tag = "1")]
    pub site: u32,
    /// As in a [`Sample`], at the reading.
    #[prost(uint64, tag = "2")]
    pub allocations: u64,
    #[prost(uint32, tag = "3")]
    pub watched: u32,
    #[prost(uint32, tag = "4")]
    pub read: u32,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct CudaGraphs {
    /// Captured and not destroyed.
    #[prost(uint32, tag = "1")]
    pub alive: u32,
    /// Since the process began.
    #[prost(uint64, tag = "2")]
    pub replays: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Level {
    /// A site's id, or a device's number.
    #[prost(uint32, tag = "1")]
    pub of: u32,
    #[prost(uint64, tag = "2")]
    pub lowest: u64,
    #[prost(uint64, tag = "3")]
    pub highest: u64,
}

/// The tensors and arrays that were alive when a device's total of them was highest so far.
#[derive(Clone, PartialEq, Message)]
pub struct Peak {
    #[prost(double, tag = "1")]
    pub time: f64,
    #[prost(uint32, tag = "2")]
    pub device: u32,
    #[prost(uint64, tag = "3")]
    pub bytes: u64,
    #[prost(message, repeated, tag = "4")]
    pub shares: Vec<PeakShare>,
    /// The allocator's own count, where it has one: `bytes` has small blocks by sample.
    #[prost(uint64, optional, tag = "5")]
    pub exact_bytes: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct PeakShare {
    #[prost(uint32, tag = "1")]
    pub site: u32,
    /// `Other` where no heap walk met the blocks.
    #[prost(enumeration = "Role", tag = "2")]
    pub role: i32,
    /// The `nn.Module` that was running, or that owns the blocks.
    #[prost(string, tag = "3")]
    pub module: String,
    #[prost(uint64, tag = "4")]
    pub bytes: u64,
    #[prost(uint32, tag = "5")]
    pub blocks: u32,
    /// Bytes in blocks that pair off, size for size, with parameters or buffers from other sites.
    #[prost(uint64, tag = "6")]
    pub bytes_like_weights: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Enumeration)]
#[repr(i32)]
pub enum Role {
    Other = 0,
    Parameters = 1,
    Buffers = 2,
    Gradients = 3,
    OptimizerState = 4,
    Activations = 5,
    /// Not a tensor that the program can see: what PyTorch lends to cuBLAS.
    Workspace = 6,
}

/// An allocator refused a request.
#[derive(Clone, PartialEq, Message)]
pub struct FailedAllocation {
    #[prost(double, tag = "1")]
    pub time: f64,
    #[prost(uint32, tag = "2")]
    pub site: u32,
    #[prost(uint32, tag = "3")]
    pub device: u32,
    #[prost(uint64, tag = "4")]
    pub bytes: u64,
}

/// PyTorch could not put a tensor into shared memory, or a DataLoader's worker died of writing to it. Only the first is kept.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct SharedMemoryFailure {
    #[prost(double, tag = "1")]
    pub time: f64,
}

/// A moment that the program named, with `memwhy.mark`.
#[derive(Clone, PartialEq, Message)]
pub struct Mark {
    #[prost(double, tag = "1")]
    pub time: f64,
    #[prost(string, tag = "2")]
    pub label: String,
}

/// Sets of phases, as [`Tick::phases`] has them.
impl Phase {
    pub const TRAINING: u32 = 1 << Self::Backward as u32 | 1 << Self::Optimizer as u32;
    pub const MODEL_WORK: u32 = Self::TRAINING | 1 << Self::Forward as u32;

    pub fn bit(self) -> u32 {
        1 << self as u32
    }
}

impl Site {
    /// Whether one of its frames is in a file with this in its path.
    pub fn runs_in(&self, part: &str) -> bool {
        self.frames.iter().any(|frame| frame.file.contains(part))
    }

    /// Whether the CUDA driver asked for the memory, as it does for each kernel that it loads.
    pub fn is_cuda_drivers(&self) -> bool {
        self.library.starts_with("libcuda.so")
    }

    /// Whether the driver or one of the libraries that start along with a model asked for the memory.
    pub fn is_gpu_runtimes(&self) -> bool {
        Self::is_gpu_runtime(&self.library)
    }

    pub fn is_gpu_runtime(library: &str) -> bool {
        ["libcuda.", "libcublas", "libcudnn", "libnccl", "libnv"].iter().any(|name| library.starts_with(name))
    }

    /// Whether it is the constructor of one of PyTorch's layers.
    pub fn makes_weights(&self) -> bool {
        // Within `with torch.device(...)`, every call goes through that.
        let caller = self.frames.iter().find(|it| it.function != "__torch_function__");
        caller.is_some_and(|it| it.function == "__init__" && it.file.contains("/torch/nn/"))
    }

    pub fn is_pytorchs(&self) -> bool {
        is_pytorch_library(&self.library)
    }

    /// The native library, in words.
    pub fn library_name(&self) -> &str {
        if self.library.is_empty() { "generated code" } else { &self.library }
    }
}

pub fn is_pytorch_library(file_name: &str) -> bool {
    ["libtorch", "libc10"].iter().any(|prefix| file_name.starts_with(prefix))
}

impl Role {
    pub fn label(self) -> &'static str {
        match self {
            Self::Other => "other",
            Self::Parameters => "parameters",
            Self::Buffers => "buffers",
            Self::Gradients => "gradients",
            Self::OptimizerState => "optimizer state",
            Self::Activations => "activations",
            Self::Workspace => "cuBLAS workspace",
        }
    }
}
