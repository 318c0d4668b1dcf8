//! Splits a group such as `model.layers[*]` by layer, since its path has lost the numbers.

use std::collections::BTreeMap;

use memwhy_graph::{Groups, Node};
use memwhy_record::{Device, Layer};
use rustc_hash::FxHashMap;

use super::ranking::Ranking;
use super::spelling::Speller;
use crate::look::heap::BufferKind;

/// With more than this a group stays whole, which bounds the size of a record.
const MOST_LAYERS: usize = 256;
/// A buffer that is further below its layer than this hangs on a long chain, such as an autograd graph.
const DEEPEST: usize = 64;

/// For each kept group that has several layers with tensors or arrays on a device.
pub fn by_group(
    speller: &Speller,
    ranking: &Ranking,
    groups: &Groups,
    kept: &FxHashMap<u32, u64>,
) -> BTreeMap<(u32, Device), Vec<Layer>> {
    let is_layered = |id: &u32| speller.layer_number(ranking, groups.groups[*id as usize].heaviest).is_some();
    let layered: Vec<u32> = kept.keys().copied().filter(is_layered).collect();
    let mut is_in_layer: Vec<bool> = vec![false; groups.groups.len()];
    layered.iter().for_each(|&id| is_in_layer[id as usize] = true);
    for (id, group) in groups.groups.iter().enumerate() {
        is_in_layer[id] |= group.parent.is_some_and(|parent| is_in_layer[parent as usize]);
    }

    let mut sums: BTreeMap<(u32, Device), BTreeMap<u32, u64>> = BTreeMap::new();
    let group_within_layer = |node: Node| Some((node, groups.group_of(node).filter(|&id| is_in_layer[id as usize])?));
    for buffer in speller.heap.buffers.iter().filter(|buffer| buffer.kind != BufferKind::Attached && buffer.bytes > 0) {
        let way_up = std::iter::successors(Some(buffer.node), |&node| ranking.tree.parent(node));
        for (node, id) in way_up.take(DEEPEST).map_while(group_within_layer) {
            if let Some(number) = speller.layer_number(ranking, node).filter(|_| groups.enters(node)) {
                *sums.entry((id, buffer.device)).or_default().entry(number).or_default() += buffer.bytes;
            }
        }
    }
    sums.retain(|_, layers| (2..=MOST_LAYERS).contains(&layers.len()));
    let listed = |layers: BTreeMap<u32, u64>| layers.into_iter().map(|(number, bytes)| Layer { number, bytes });
    sums.into_iter().map(|(key, layers)| (key, listed(layers).collect())).collect()
}
