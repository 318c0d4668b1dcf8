//! Folds a [`PathTree`] into groups of nodes whose paths read the same.

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use crate::{NONE, Node, PathTree, Sizes, checkpoint};

/// Past these, nodes stay in their parent's group, which bounds the work on any heap.
const MAX_DEPTH: u8 = 40;
const MAX_GROUPS: usize = 200_000;
/// The longest run of steps that is recognised as repeating.
const MAX_PERIOD: usize = 6;

/// How a node's path differs from its parent's.
#[derive(Clone, Copy)]
pub struct Step {
    /// Children of one group's members that have the same key form one group.
    pub key: u64,
    /// Many siblings may have this key, so small members can add up.
    pub plural: bool,
    /// If a group just above has the same key and this same value, the node joins that group: `a.next.next`
    /// reads as `a.next`.
    pub repeats: Option<u32>,
}

pub struct Group {
    pub parent: Option<u32>,
    pub members: u64,
    /// The member with the heaviest subtree.
    pub heaviest: Node,
    step: Step,
    plural: bool,
    depth: u8,
}

pub struct Groups {
    /// Parents before children.
    pub groups: Vec<Group>,
    group_of: Vec<u32>,
    enters: FixedBitSet,
}

impl Groups {
    /// `weights` are those of subtrees. A lone node lighter than `least_weight` gets no groups below it.
    pub fn new(tree: &PathTree, weights: &Sizes, least_weight: u64, mut step_to: impl FnMut(Node) -> Step) -> Self {
        let count = weights.node_count();
        let mut this =
            Self { groups: Vec::new(), group_of: vec![NONE; count], enters: FixedBitSet::with_capacity(count) };
        let mut by_key: FxHashMap<(Option<u32>, u64), u32> = FxHashMap::default();
        let mut closed = vec![false; count];
        for &node in tree.order() {
            let at = node as usize;
            let above = tree.parent(node).map(|parent| this.group_of[parent as usize]);
            if let (Some(parent), Some(above)) = (tree.parent(node), above) {
                let group = &this.groups[above as usize];
                let too_light = !group.plural && weights.of(parent) < least_weight;
                if closed[parent as usize] || too_light || group.depth >= MAX_DEPTH {
                    (this.group_of[at], closed[at]) = (above, true);
                    continue;
                }
            }
            let step = step_to(node);
            if let Some(repeated) = this.repeated_group(above, step) {
                this.group_of[at] = repeated;
                this.groups[repeated as usize].members += 1;
                continue;
            }
            let id = match (by_key.get(&(above, step.key)), above) {
                (Some(&id), _) => id,
                (None, Some(above)) if this.groups.len() >= MAX_GROUPS => {
                    (this.group_of[at], closed[at]) = (above, true);
                    continue;
                }
                (None, _) => *by_key.entry((above, step.key)).or_insert(this.add_group(above, step, node)),
            };
            this.group_of[at] = id;
            this.enters.insert(at);
            let group = &mut this.groups[id as usize];
            group.members += 1;
            if weights.of(node) > weights.of(group.heaviest) {
                group.heaviest = node;
            }
        }
        this
    }

    fn add_group(&mut self, parent: Option<u32>, step: Step, heaviest: Node) -> u32 {
        let above = parent.map(|parent| &self.groups[parent as usize]);
        let plural = step.plural || above.is_some_and(|above| above.plural);
        let depth = above.map_or(0, |above| above.depth + 1);
        self.groups.push(Group { parent, members: 0, heaviest, step, plural, depth });
        self.groups.len() as u32 - 1
    }

    fn repeated_group(&self, above: Option<u32>, step: Step) -> Option<u32> {
        step.repeats?;
        self.lineage(above?).take(MAX_PERIOD).find(|&id| {
            let earlier = self.groups[id as usize].step;
            (earlier.key, earlier.repeats) == (step.key, step.repeats)
        })
    }

    /// A group and its ancestors.
    pub fn lineage(&self, group: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(group), |&id| self.groups[id as usize].parent)
    }

    /// The deepest group that the node counts under.
    pub fn group_of(&self, node: Node) -> Option<u32> {
        checkpoint(node as usize);
        Some(self.group_of[node as usize]).filter(|&id| id != NONE)
    }

    /// Whether the node is a member whose path comes into its group from above.
    pub fn enters(&self, node: Node) -> bool {
        self.enters[node as usize]
    }
}
