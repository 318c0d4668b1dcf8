//! Finds the other paths to what a group holds, since dropping one holder of shared memory frees nothing.

use std::collections::BTreeMap;

use memwhy_graph::{Edge, Groups, Node, Sizes};
use memwhy_record::HolderKind;
use rustc_hash::FxHashMap;

use super::ranking::{Ranking, RootName};
use super::spelling::Speller;
use crate::look::heap::{Form, Label, Way};

const LEAST_SHARED: u64 = 16 << 10;
const MOST_EDGES: usize = 50_000;
const LONGEST_PATH: usize = 24;
const MOST_LISTED: usize = 3;

/// For each group in `totals`, the paths from outside it that reach at least half of its bytes.
pub fn other_paths(
    speller: &Speller,
    ranking: &Ranking,
    weights: &Sizes,
    groups: &Groups,
    totals: &FxHashMap<u32, u64>,
) -> FxHashMap<u32, Vec<String>> {
    let (heap, tree) = (speller.heap, &ranking.tree);
    let sources = tree.order().iter().copied().filter(|&node| heap.kind(node).form != Form::AutogradNode);
    let crossings = sources.flat_map(|from| heap.graph.edges(from).iter().map(move |&edge| (from, edge))).filter(
        |&(from, edge)| {
            weights.of(edge.target) >= LEAST_SHARED
                && tree.parent(edge.target).is_some_and(|parent| parent != from)
                && ranking.counts_as_holding(from, edge.target)
        },
    );
    let mut reached: BTreeMap<(u32, String), u64> = BTreeMap::new();
    for (from, edge) in crossings.take(MOST_EDGES) {
        let Some((inside, outside)) = groups.group_of(edge.target).zip(groups.group_of(from)) else { continue };
        let is_foreign = |group: &u32| !groups.lineage(outside).any(|own| own == *group);
        let mut entered =
            groups.lineage(inside).take_while(is_foreign).filter(|group| totals.contains_key(group)).peekable();
        let Some(path) = entered.peek().and_then(|_| named_path(speller, ranking, from, edge)) else { continue };
        entered.for_each(|group| *reached.entry((group, path.clone())).or_default() += weights.of(edge.target));
    }
    let mut found: FxHashMap<u32, Vec<String>> = FxHashMap::default();
    for ((group, path), _) in reached.into_iter().filter(|((group, _), bytes)| 2 * bytes >= totals[group]) {
        found.entry(group).or_default().push(path);
    }
    for paths in found.values_mut() {
        paths.sort_by_key(String::len);
        paths.truncate(MOST_LISTED);
    }
    found
}

/// The path to `from` and on along `last`, if it begins at a name.
fn named_path(speller: &Speller, ranking: &Ranking, from: Node, last: Edge) -> Option<String> {
    let (root, edges) = ranking.route_to(from, last, LONGEST_PATH)?;
    // A library's call that is under way, or a value being passed along, will let go by itself.
    let passing = edges.iter().any(|edge| edge.label == Label::Way(Way::Temporary).pack());
    let name = match ranking.roots.get(&root).filter(|_| !passing)? {
        RootName { kind: HolderKind::Globals, text: name, .. } => name,
        RootName { kind: HolderKind::Locals, text: name, .. }
            if speller
                .heap
                .roots
                .iter()
                .rev()
                .take_while(|frame| frame.is_frame || frame.own)
                .any(|frame| frame.node == root && frame.own) =>
        {
            name
        }
        _ => return None,
    };
    Some(format!("{name}{}", speller.route(root, true, &edges)).trim_start_matches('.').to_owned())
}
