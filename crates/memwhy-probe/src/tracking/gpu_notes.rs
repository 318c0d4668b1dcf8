//! What is known of the GPUs' memory apart from the blocks. It is kept under the tracker's lock.

use std::collections::{BTreeMap, BTreeSet};

use memwhy_record::Device;

use super::block::Block;

/// A block that PyTorch's allocator has from the driver.
#[derive(Clone, Copy)]
pub struct Segment {
    pub device: Device,
    pub size: u64,
    pub pool: Pool,
    /// PyTorch's number for the stream that it serves. Its free blocks go to no other.
    pub stream: i64,
    /// It is one piece of an expandable segment, so tensors may reach into the pieces beside it.
    pub is_piece: bool,
    /// Its memory has been given back behind PyTorch's back, which still counts it. vLLM's sleep mode does that.
    pub is_asleep: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pool {
    Default,
    /// It serves a stream on which a CUDA graph is captured.
    Graph,
    /// A `MemPool` with an allocator of its own.
    Pluggable,
}

pub struct GpuNotes {
    pub segments: BTreeMap<usize, Segment>,
    /// Blocks from `cuMemCreate` that wait for `cuMemMap`.
    pub unmapped_handles: BTreeMap<usize, Device>,
    /// Where other libraries have mapped theirs.
    pub foreign_mappings: BTreeSet<usize>,
    /// cuBLAS's, by address.
    pub workspaces: BTreeMap<usize, Block>,
}

impl GpuNotes {
    pub const fn new() -> Self {
        Self {
            segments: BTreeMap::new(),
            unmapped_handles: BTreeMap::new(),
            foreign_mappings: BTreeSet::new(),
            workspaces: BTreeMap::new(),
        }
    }
}
