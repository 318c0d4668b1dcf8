//! Which node is at an address, and the reverse.

use std::sync::Arc;

use hashbrown::HashTable;
use memwhy_graph::{Node, Numbering};

#[derive(Default)]
pub struct Addresses {
    /// The first nodes are the objects that the collector tracks.
    tracked: Arc<Numbering>,
    others: Vec<usize>,
    /// Those of the others that can be met twice.
    index: HashTable<Node>,
}

fn hash(address: usize) -> u64 {
    // Neighbours in memory stay neighbours in the table, which the cache rewards. The top bits are the table's tag.
    let scattered = (address as u64 >> 12).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (scattered >> 20).wrapping_add(address as u64 >> 4 & 0xff)
        ^ (address as u64).wrapping_mul(0xD6E8_FEB8_6659_FD93) & 0xfe << 56
}

impl Addresses {
    pub(super) fn new(tracked: Arc<Numbering>) -> Self {
        Self { tracked, ..Self::default() }
    }

    pub fn of(&self, node: Node) -> usize {
        match (node as usize).checked_sub(self.tracked.count()) {
            Some(other) => self.others[other],
            None => self.tracked.address_of(node).expect("each number below the count has an address"),
        }
    }

    #[inline]
    pub(super) fn tracked_at(&self, address: usize) -> Option<Node> {
        self.tracked.number_of(address)
    }

    pub(super) fn node_at(&self, address: usize) -> Option<Node> {
        let is_there = |&node: &Node| self.others[node as usize - self.tracked.count()] == address;
        self.tracked_at(address).or_else(|| self.index.find(hash(address), is_there).copied())
    }

    /// Gives the address of the next node.
    pub(super) fn push(&mut self, address: usize, may_be_met_again: bool) {
        let first = self.tracked.count();
        let node = (first + self.others.len()) as Node;
        self.others.push(address);
        if may_be_met_again {
            self.index.insert_unique(hash(address), node, |&node| hash(self.others[node as usize - first]));
        }
    }

    /// Afterwards only [`Self::of`] knows every node.
    pub(super) fn drop_index(&mut self) {
        self.index = HashTable::new();
    }
}
