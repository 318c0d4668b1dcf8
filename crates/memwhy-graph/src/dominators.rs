//! Immediate dominators by the Semi-NCA algorithm, without recursion: chains of a million nodes are common.

use fixedbitset::FixedBitSet;

use crate::{Graph, NONE, Node, PathTree, Sizes, checkpoint};

/// What dominates each node of a [`PathTree`].
///
/// Most of a large heap is plain trees of data, in which a node's dominator is its parent. Those are set aside first,
/// so the algorithm's arrays are only as long as the rest.
pub struct Dominators<'a> {
    tree: &'a PathTree,
    in_plain_tree: FixedBitSet,
    /// These are indexed by depth-first number; number 0 is an imaginary root above the real ones.
    node_at: Vec<Node>,
    dominator: Vec<u32>,
}

impl<'a> Dominators<'a> {
    /// An edge into an earlier tier is not taken into account.
    pub fn new(graph: &Graph, tree: &'a PathTree) -> Self {
        let counts = |from: Node, to: Node| tree.tier(from) <= tree.tier(to);
        let followed =
            |from: Node| graph.edges(from).iter().map(|edge| edge.target).filter(move |&to| counts(from, to));
        let mut referrers = vec![0u8; graph.node_count()];
        for target in tree.order().iter().flat_map(|&node| followed(node)) {
            referrers[target as usize] = referrers[target as usize].saturating_add(1);
        }
        let mut in_plain_tree = FixedBitSet::with_capacity(graph.node_count());
        for &node in tree.order().iter().rev() {
            let is_plain = referrers[node as usize] == 1
                && tree.parent(node).is_some()
                && followed(node).all(|target| in_plain_tree[target as usize]);
            in_plain_tree.set(node as usize, is_plain);
        }
        drop(referrers);
        let roots: Vec<Node> = tree.order().iter().copied().filter(|&node| tree.parent(node).is_none()).collect();
        let (node_at, dominator) = semi_nca(graph, &roots, |from, to| !in_plain_tree[to as usize] && counts(from, to));
        Self { tree, in_plain_tree, node_at, dominator }
    }

    /// Each reached node with its immediate dominator, dominators first. `None` where only the roots together are one.
    pub fn pairs(&self) -> impl DoubleEndedIterator<Item = (Node, Option<Node>)> {
        let node_at = |number: u32| (number != 0).then(|| self.node_at[number as usize]);
        let tangled =
            (1..self.node_at.len()).map(move |number| (self.node_at[number], node_at(self.dominator[number])));
        let plain = self.tree.order().iter().filter(|&&node| self.in_plain_tree[node as usize]);
        tangled.chain(plain.map(|&node| (node, self.tree.parent(node))))
    }

    /// Turns each node's own weight into the weight that dropping it would free.
    pub fn sum_retained(&self, weights: &mut Sizes) {
        for (node, dominator) in self.pairs().rev() {
            if let Some(dominator) = dominator {
                weights.add(dominator, weights.of(node));
            }
        }
    }
}

/// The node of each depth-first number, and the number of its dominator. Only the edges for which
/// `follows(source, target)` holds are taken into account.
fn semi_nca(graph: &Graph, roots: &[Node], follows: impl Fn(Node, Node) -> bool) -> (Vec<Node>, Vec<u32>) {
    let search = Search::run(graph, roots, &follows);
    let Predecessors { lowest: mut semi, starts, higher } = search.predecessors(graph, roots, &follows);
    let Search { node_at, parent, number_of } = search;
    drop(number_of);
    let count = node_at.len();

    let mut least = vec![0; count];
    let mut ancestor = parent.clone();
    let mut path = Vec::new();
    for number in (1..count).rev() {
        checkpoint(number);
        for &predecessor in &higher[starts[number] as usize..starts[number + 1] as usize] {
            // Nodes numbered above `number` are linked to their parents; compress the path over those.
            let mut top = predecessor as usize;
            while ancestor[top] as usize > number {
                path.push(top);
                top = ancestor[top] as usize;
            }
            while let Some(below) = path.pop() {
                least[below] = least[below].min(least[top]);
                ancestor[below] = ancestor[top];
                top = below;
            }
            semi[number] = semi[number].min(least[predecessor as usize]);
        }
        least[number] = semi[number];
    }

    drop((least, ancestor, starts, higher));
    let mut dominator = parent;
    for number in 1..count {
        checkpoint(number);
        while dominator[number] > semi[number] {
            dominator[number] = dominator[dominator[number] as usize];
        }
    }
    (node_at, dominator)
}

struct Search {
    number_of: Vec<u32>,
    node_at: Vec<Node>,
    parent: Vec<u32>,
}

impl Search {
    fn run(graph: &Graph, roots: &[Node], follows: &impl Fn(Node, Node) -> bool) -> Self {
        let mut search = Self { number_of: vec![NONE; graph.node_count()], node_at: vec![NONE], parent: vec![0] };
        let mut stack: Vec<(Node, u32)> = Vec::new();
        for &root in roots {
            if search.enter(root, 0) {
                stack.push((root, 0));
            }
            while let Some((node, next)) = stack.pop() {
                let Some(edge) = graph.edges(node).get(next as usize) else { continue };
                stack.push((node, next + 1));
                if follows(node, edge.target) && search.enter(edge.target, search.number_of[node as usize]) {
                    stack.push((edge.target, 0));
                }
            }
        }
        search
    }

    fn enter(&mut self, node: Node, parent: u32) -> bool {
        let new = self.number_of[node as usize] == NONE;
        if new {
            self.number_of[node as usize] = self.node_at.len() as u32;
            self.node_at.push(node);
            self.parent.push(parent);
        }
        new
    }

    fn predecessors(&self, graph: &Graph, roots: &[Node], follows: &impl Fn(Node, Node) -> bool) -> Predecessors {
        let edges = || {
            (0..).zip(&self.node_at).skip(1).flat_map(|(number, &node)| {
                let followed = graph.edges(node).iter().filter(move |edge| follows(node, edge.target));
                followed.map(move |edge| (number, self.number_of[edge.target as usize] as usize))
            })
        };
        let (mut lowest, mut starts) = (self.parent.clone(), vec![0u32; self.node_at.len() + 1]);
        roots.iter().for_each(|&root| lowest[self.number_of[root as usize] as usize] = 0);
        // Nothing is lower than the imaginary root.
        let is_kept = |source: u32, target: usize, lowest: &[u32]| source as usize > target && lowest[target] != 0;
        edges().for_each(|(source, target)| {
            lowest[target] = lowest[target].min(source);
            starts[target] += u32::from(is_kept(source, target, &lowest));
        });
        for number in 1..starts.len() {
            starts[number] += starts[number - 1];
        }
        let mut higher = vec![0; starts[self.node_at.len()] as usize];
        edges().filter(|&(source, target)| is_kept(source, target, &lowest)).for_each(|(source, target)| {
            starts[target] -= 1;
            higher[starts[target] as usize] = source;
        });
        Predecessors { lowest, starts, higher }
    }
}

/// By depth-first number. Of the predecessors that are numbered below a node, only the lowest can matter.
struct Predecessors {
    lowest: Vec<u32>,
    /// Where each node's part of `higher` begins.
    starts: Vec<u32>,
    higher: Vec<u32>,
}
