//! Tells how many runs of the model some activations come from. A loop over a model's layers and a leak over batches
//! both rise until the memory runs out, but only the leak has the same module's results many times over.

use memwhy_record::PeakShare;

use super::Subject;
use super::tuning::*;
use crate::evidence::{Observed, peaks};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Passes {
    One,
    Many,
}

/// `None` where it is unclear, as without an `nn.Module`.
pub fn of(observed: &Observed, subject: &Subject) -> Option<Passes> {
    let peak = peaks::highest(observed).find(|peak| peak.device == subject.device.0)?;
    let is_result = |share: &&PeakShare| {
        subject.sites().any(|site| site.site == share.site)
            && !share.module.is_empty()
            && observed.is_in_forward(share.site)
    };
    let sum = |wanted: fn(u32) -> bool| {
        let shares = peak.shares.iter().filter(is_result).filter(|share| wanted(share.blocks));
        shares.map(|share| share.bytes).sum::<u64>()
    };
    let all = sum(|_| true);
    if !is_most(subject.bytes, all) || !is_most(all, subject.bytes) {
        None
    } else if sum(|blocks| blocks >= FEWEST_BLOCKS_OF_MANY_PASSES) >= share(MANY_PASSES_SHARE, all) {
        Some(Passes::Many)
    } else {
        (sum(|blocks| blocks == 1) >= share(ONE_PASS_SHARE, all)).then_some(Passes::One)
    }
}
