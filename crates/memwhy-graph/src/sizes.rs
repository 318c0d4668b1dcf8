//! A count of bytes for each node, in four bytes unless it needs more.

use rustc_hash::FxHashMap;

use crate::Node;

const LARGE: u32 = u32::MAX;

#[derive(Clone, Default)]
pub struct Sizes {
    small: Vec<u32>,
    large: FxHashMap<Node, u64>,
}

impl Sizes {
    pub fn zeros(node_count: usize) -> Self {
        Self { small: vec![0; node_count], ..Self::default() }
    }

    pub fn node_count(&self) -> usize {
        self.small.len()
    }

    pub fn reserve_exact(&mut self, more_nodes: usize) {
        self.small.reserve_exact(more_nodes);
    }

    pub fn push_zero(&mut self) {
        self.small.push(0);
    }

    #[inline]
    pub fn add(&mut self, node: Node, bytes: u64) {
        let small = &mut self.small[node as usize];
        match u64::from(*small) + bytes {
            sum if sum < LARGE.into() => *small = sum as u32,
            _ => self.add_to_large(node, bytes),
        }
    }

    #[cold]
    fn add_to_large(&mut self, node: Node, bytes: u64) {
        *self.large.entry(node).or_insert(std::mem::replace(&mut self.small[node as usize], LARGE).into()) += bytes;
    }

    #[inline]
    pub fn of(&self, node: Node) -> u64 {
        match self.small[node as usize] {
            LARGE => self.large[&node],
            small => small.into(),
        }
    }
}
