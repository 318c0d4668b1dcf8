pub type Node = u32;

/// No node, no edge or no group.
pub const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub target: Node,
    /// The caller's own name for the edge.
    pub label: u32,
}

/// Nodes may be given their edges in any order, each node's all at once.
#[derive(Default)]
pub struct Graph {
    spans: Vec<(u32, u32)>,
    edges: Vec<Edge>,
}

impl Graph {
    pub fn add_node(&mut self) -> Node {
        self.spans.push((0, 0));
        (self.spans.len() - 1) as Node
    }

    pub fn set_edges(&mut self, node: Node, edges: &[Edge]) {
        self.spans[node as usize] = (self.edges.len() as u32, edges.len() as u32);
        self.edges.extend_from_slice(edges);
    }

    pub fn edges(&self, node: Node) -> &[Edge] {
        let (start, count) = self.spans[node as usize];
        &self.edges[start as usize..][..count as usize]
    }

    pub fn node_count(&self) -> usize {
        self.spans.len()
    }

    pub fn nodes(&self) -> std::ops::Range<Node> {
        0..self.spans.len() as Node
    }
}
