//! The cheapest path to every node, by Dijkstra's algorithm with a bucket for each cost.

use std::collections::{BTreeMap, VecDeque};

use crate::{Edge, Graph, NONE, Node, Sizes, checkpoint};

const UNREACHED: u8 = u8::MAX;

/// A forest that is grown in tiers: a later tier only gets the nodes that earlier ones did not reach.
pub struct PathTree {
    parent: Vec<Node>,
    label: Vec<u32>,
    tier: Vec<u8>,
    order: Vec<Node>,
}

impl PathTree {
    pub fn new(graph: &Graph) -> Self {
        let count = graph.node_count();
        Self { parent: vec![NONE; count], label: vec![NONE; count], tier: vec![UNREACHED; count], order: Vec::new() }
    }

    /// Adds what `roots` reach. Each root comes with the cost of starting there, and stays a root.
    pub fn grow(&mut self, graph: &Graph, tier: u8, roots: &[(Node, u32)], cost: impl Fn(Node, Edge) -> u32) {
        let mut best = vec![u32::MAX; graph.node_count()];
        let mut waiting: BTreeMap<u32, VecDeque<Node>> = BTreeMap::new();
        for &(root, start_cost) in roots {
            best[root as usize] = 0;
            waiting.entry(start_cost).or_default().push_back(root);
        }
        while let Some((distance, mut queue)) = waiting.pop_first() {
            while let Some(node) = queue.pop_front() {
                if self.reaches(node) {
                    continue;
                }
                self.tier[node as usize] = tier;
                self.order.push(node);
                for &edge in graph.edges(node) {
                    let target = edge.target as usize;
                    checkpoint(target);
                    if self.reaches(edge.target) {
                        continue;
                    }
                    let total = distance.saturating_add(cost(node, edge)).min(u32::MAX - 1);
                    if total < best[target] {
                        (best[target], self.parent[target], self.label[target]) = (total, node, edge.label);
                        if total == distance {
                            queue.push_back(edge.target);
                        } else {
                            waiting.entry(total).or_default().push_back(edge.target);
                        }
                    }
                }
            }
        }
    }

    /// Forgets the newest tier, so that it can be grown from other roots.
    pub fn prune(&mut self, tier: u8) {
        while let Some(node) = self.order.pop_if(|node| self.tier[*node as usize] == tier) {
            let node = node as usize;
            (self.tier[node], self.parent[node], self.label[node]) = (UNREACHED, NONE, NONE);
        }
    }

    pub fn reaches(&self, node: Node) -> bool {
        self.tier[node as usize] != UNREACHED
    }

    pub fn tier(&self, node: Node) -> u8 {
        self.tier[node as usize]
    }

    pub fn parent(&self, node: Node) -> Option<Node> {
        checkpoint(node as usize);
        Some(self.parent[node as usize]).filter(|&parent| parent != NONE)
    }

    /// The label of the edge from the parent.
    pub fn label(&self, node: Node) -> u32 {
        self.label[node as usize]
    }

    /// The nodes reached, parents before children.
    pub fn order(&self) -> &[Node] {
        &self.order
    }

    /// Turns each node's own weight into that of its subtree.
    pub fn sum_subtrees(&self, weights: &mut Sizes) {
        for &node in self.order.iter().rev() {
            if let Some(parent) = self.parent(node) {
                weights.add(parent, weights.of(node));
            }
        }
    }
}
