//! What the flame graph draws: the tensors and arrays that were alive at a device's peak.

use std::collections::BTreeMap;

use memwhy_record::Device;
use serde::Serialize;

use super::curves::placeless;
use super::{Places, rounded};
use crate::evidence::{Observed, peaks};

#[derive(Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct AlivePeak {
    /// A snapshot does not say when.
    pub seconds: Option<f64>,
    /// By the allocator's own count where it has one, so the shares, which have small blocks by sample, may differ.
    pub bytes: u64,
    pub stacks: Vec<Stack>,
    pub shares: Vec<Share>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Stack {
    /// Places, outermost first.
    pub frames: Vec<usize>,
    /// What allocated, if there are no frames.
    pub name: Option<String>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Share {
    /// An index into `stacks`.
    pub stack: usize,
    pub role: &'static str,
    pub module: String,
    pub bytes: u64,
}

pub fn alive(observed: &Observed, device: Device, places: &mut Places) -> Option<AlivePeak> {
    let peak = peaks::highest(observed).find(|peak| peak.device == device.0 && !peak.shares.is_empty())?;
    let (mut stacks, mut shares, mut stack_of_site) = (Vec::new(), Vec::new(), BTreeMap::new());
    for share in &peak.shares {
        let stack = *stack_of_site.entry(share.site).or_insert_with(|| {
            let site = observed.site(share.site).cloned().unwrap_or_default();
            let frames = site.frames.iter().rev().map(|frame| places.of_frame(frame)).collect();
            stacks.push(Stack { frames, name: site.frames.is_empty().then(|| placeless(&site)) });
            stacks.len() - 1
        });
        for (role, bytes) in peaks::roles(observed, share).into_iter().filter(|&(_, bytes)| bytes > 0) {
            let role = if peaks::is_array(observed, share) { "arrays" } else { role.label() };
            shares.push(Share { stack, role, module: share.module.clone(), bytes });
        }
    }
    let seconds = Some(rounded(peak.time)).filter(|_| !observed.run.recording.is_snapshot);
    Some(AlivePeak { seconds, bytes: peak.exact_bytes.unwrap_or(peak.bytes), stacks, shares })
}
