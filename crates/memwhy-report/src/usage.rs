//! What was measured of one device. No judgement adds to it or takes from it.

use memwhy_record::Device;
use serde::Serialize;

use crate::{HolderPath, Iteration, Place, as_text};

/// Of several nodes that have the device, it is of the one where the peak was highest.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Usage {
    #[serde(serialize_with = "as_text")]
    pub device: Device,
    pub node: String,
    /// A GPU's number in nvidia-smi, which `CUDA_VISIBLE_DEVICES` can make another than PyTorch's.
    pub nvidia_smi_index: Option<u32>,
    /// Of all the job's processes at one moment, as the limit counts it. In RAM that leaves out mapped files.
    pub peak_bytes: u64,
    /// The most that the program had allocated, which unlike the peak is the same from run to run. `None` if it was not all seen.
    pub allocated_bytes: Option<u64>,
    /// About this much of the peak was freed heap, PyTorch's cache or memwhy's own.
    pub idle_bytes: u64,
    /// How many processes had a part in the peak.
    pub processes: usize,
    /// The most that a process had resident of mapped files, which RSS includes and the kernel can drop.
    pub mapped_file_bytes: u64,
    pub limit_bytes: Option<u64>,
    /// `machine`, `cgroup`, `Ray node`, `card` or `memory fraction`.
    pub limit_kind: Option<&'static str>,
    /// Largest first.
    pub largest: Vec<Consumer>,
    /// The lines that had allocated most at the peak, largest first.
    pub lines: Vec<LineAtPeak>,
}

#[derive(Clone, Debug, Serialize)]
pub struct LineAtPeak {
    #[serde(flatten)]
    pub place: Place,
    pub bytes: u64,
}

impl Usage {
    pub const CARD: &str = "card";
    pub const MEMORY_FRACTION: &str = "memory fraction";
}

/// A holder or, for memory that no walk named, a line or a row of the ledger.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Consumer {
    pub holder: Option<HolderPath>,
    /// What the memory is, in a few words.
    pub description: String,
    /// The most that it had.
    pub bytes: u64,
    /// Less than `bytes` if it was largest at another time than the device was.
    pub bytes_at_peak: u64,
    /// The first walk that saw it, if it was much smaller then.
    pub earlier: Option<EarlierSize>,
    pub iteration: Option<Iteration>,
    pub bytes_per_iteration: Option<f64>,
    pub allocated_at: Option<Place>,
    pub last_read_at: Option<Place>,
    /// Of the processes that have it, the one with the most. The figures are for that one.
    pub pid: u32,
    pub processes: usize,
}

impl Consumer {
    pub fn grew(&self) -> bool {
        self.bytes_per_iteration.is_some() || self.earlier.is_some()
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct EarlierSize {
    pub seconds: f64,
    pub bytes: u64,
}
