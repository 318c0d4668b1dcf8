//! Sums up what was alive at a device's high-water mark.

use std::collections::BTreeMap;

use memwhy_record::{Device, Peak, PeakShare, Role};

use crate::look::holders::ModuleNames;
use crate::tracking::{Block, TRACKER};

const MOST_SHARES: usize = 400;

pub fn of_run(device: Device, module_names: &ModuleNames) -> Option<Peak> {
    let (time, blocks) = TRACKER.with(|tracker| tracker.alive_at_peak(device))?;
    Some(Peak {
        exact_bytes: crate::devices::cuda::events::most_allocated(device),
        ..summarize(device, time, &blocks, module_names)
    })
}

pub fn summarize(device: Device, time: f32, blocks: &[Block], module_names: &ModuleNames) -> Peak {
    let mut shares = share_out(blocks, |block| module_names.get(&block.module).map_or("", String::as_str));
    // The smallest shares lose their module rather than their bytes.
    if shares.len() > MOST_SHARES {
        let named: Vec<_> = shares[..MOST_SHARES].iter().map(|share| share.module.clone()).collect();
        shares = share_out(blocks, |block| {
            module_names.get(&block.module).filter(|name| named.contains(name)).map_or("", String::as_str)
        });
    }
    Peak {
        time: time.into(),
        device: device.0,
        bytes: blocks.iter().map(|block| block.weight).sum(),
        shares,
        exact_bytes: None,
    }
}

fn is_weight(block: &Block) -> bool {
    matches!(block.role, Role::Parameters | Role::Buffers)
}

/// Largest first.
fn share_out<'a>(blocks: &[Block], module_of: impl Fn(&Block) -> &'a str) -> Vec<PeakShare> {
    let mut weights_by_size: BTreeMap<u64, u32> = BTreeMap::new();
    blocks
        .iter()
        .filter(|block| is_weight(block))
        .for_each(|block| *weights_by_size.entry(block.size).or_default() += 1);
    let mut paired: BTreeMap<(u32, u64), u32> = BTreeMap::new();
    let mut shares: BTreeMap<(u32, Role, &str), PeakShare> = BTreeMap::new();
    for block in blocks {
        let share = shares.entry((block.site, block.role, module_of(block))).or_default();
        share.bytes += block.weight;
        share.blocks += 1;
        // One `torch.load` makes both the copies and an optimizer's state, which must not use up the pairs.
        let may_be_copy = !is_weight(block) && block.role != Role::OptimizerState;
        if let Some(&weights) = weights_by_size.get(&block.size).filter(|_| may_be_copy) {
            let taken = paired.entry((block.site, block.size)).or_default();
            *taken += 1;
            share.bytes_like_weights += if *taken <= weights { block.weight } else { 0 };
        }
    }
    let complete = |((site, role, module), share): ((u32, Role, &str), PeakShare)| PeakShare {
        site,
        role: role as i32,
        module: module.to_owned(),
        ..share
    };
    let mut shares: Vec<PeakShare> = shares.into_iter().map(complete).collect();
    shares.sort_by_key(|share| std::cmp::Reverse(share.bytes));
    shares
}
