//! Tells how many runs of the model some activations come from. A loop over a model's layers and a leak over batches
//! both rise until the memory runs out, but only the leak has the same module's results many times over.

use std::collections::BTreeSet;

use memwhy_record::{Device, PeakShare};

use crate::evidence::{Observed, peaks};

/// One call of a module leaves up to three blocks: a normalisation has its result, its mean and its deviation.
const FEWEST_REPEATS: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Passes {
    One,
    Many,
}

/// For a holder of `bytes` from these sites. `None` where it is unclear, as without an `nn.Module`.
pub fn at_peak(observed: &Observed, device: Device, sites: &BTreeSet<u32>, bytes: u64) -> Option<Passes> {
    let peak = peaks::highest(observed).find(|peak| peak.device == device.0)?;
    let is_result = |share: &&PeakShare| {
        sites.contains(&share.site) && !share.module.is_empty() && observed.is_in_forward(share.site)
    };
    let sum = |wanted: fn(u32) -> bool| {
        let shares = peak.shares.iter().filter(is_result).filter(|share| wanted(share.blocks));
        shares.map(|share| share.bytes as f64).sum::<f64>()
    };
    let all = sum(|_| true);
    if !(0.5 * all..2.0 * all).contains(&(bytes as f64)) {
        None
    } else if sum(|blocks| blocks >= FEWEST_REPEATS) >= 0.8 * all {
        Some(Passes::Many)
    } else {
        (sum(|blocks| blocks == 1) >= all / 3.0).then_some(Passes::One)
    }
}
