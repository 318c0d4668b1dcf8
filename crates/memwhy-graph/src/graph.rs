use rustc_hash::FxHashMap;

use crate::checkpoint;

pub type Node = u32;

/// No node, no edge or no group.
pub const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub target: Node,
    /// The caller's own name for the edge.
    pub label: u32,
}

/// Marks a node whose edges came after those of a later node.
const LATE: u32 = 1 << 31;

/// Nodes may be given their edges in any order, each node's all at once. In the order of the nodes, that costs four
/// bytes a node.
#[derive(Default)]
pub struct Graph {
    node_count: usize,
    /// Where each node's edges end, up to the last node that has been given any.
    ends: Vec<u32>,
    edges: Vec<Edge>,
    late: FxHashMap<Node, Vec<Edge>>,
}

impl Graph {
    pub fn with_nodes(node_count: usize) -> Self {
        Self { node_count, ..Self::default() }
    }

    pub fn add_node(&mut self) -> Node {
        self.node_count += 1;
        (self.node_count - 1) as Node
    }

    /// The edge is pending until [`Self::give_pending_to`] says whose it is.
    #[inline]
    pub fn push_edge(&mut self, edge: Edge) {
        self.edges.push(edge);
    }

    /// Pending edges included, late ones not.
    #[inline]
    pub fn edge_count(&self) -> usize {
        self.edges.len()
    }

    #[inline]
    fn first_pending(&self) -> u32 {
        self.ends.last().map_or(0, |end| end & !LATE)
    }

    pub fn take_pending(&mut self) -> Vec<Edge> {
        self.edges.drain(self.first_pending() as usize..).collect()
    }

    #[inline]
    pub fn give_pending_to(&mut self, node: Node) {
        if self.ends.len() > node as usize {
            self.ends[node as usize] |= LATE;
            let edges = self.take_pending();
            self.late.insert(node, edges);
            return;
        }
        if self.ends.len() < node as usize {
            self.ends.resize(node as usize, self.first_pending());
        }
        assert!(self.edges.len() < LATE as usize, "a graph has fewer than 2^31 edges");
        self.ends.push(self.edges.len() as u32);
    }

    #[inline]
    pub fn edges(&self, node: Node) -> &[Edge] {
        checkpoint(node as usize);
        match self.ends.get(node as usize) {
            None => &[],
            Some(end) if end & LATE != 0 => &self.late[&node],
            Some(&end) => {
                let start = node.checked_sub(1).map_or(0, |before| self.ends[before as usize] & !LATE);
                &self.edges[start as usize..end as usize]
            }
        }
    }

    pub fn node_count(&self) -> usize {
        self.node_count
    }

    pub fn nodes(&self) -> std::ops::Range<Node> {
        0..self.node_count as Node
    }
}
