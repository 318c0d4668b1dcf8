//! What was alive at a high-water mark.

use memwhy_record::Device;
use serde::Serialize;

use crate::as_text;

#[derive(Clone, Debug, Serialize)]
pub struct PeakBreakdown {
    #[serde(serialize_with = "as_text")]
    pub device: Device,
    pub seconds: f64,
    /// As requested from the allocator, touched or not.
    pub bytes: u64,
    /// The part of `bytes` that is tensors rather than NumPy arrays.
    pub tensor_bytes: u64,
    /// Each list is largest first.
    pub by_role: Vec<Part>,
    pub by_module: Vec<Part>,
    pub by_line: Vec<Part>,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Part {
    pub name: String,
    pub bytes: u64,
}
