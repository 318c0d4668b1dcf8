//! Turns Python objects into nodes and edges.

use std::collections::VecDeque;

use fixedbitset::FixedBitSet;
use memwhy_graph::{Edge, Node, checkpoint};
use pyo3::Python;
use rustc_hash::FxHashSet;

use super::classes::Classes;
use super::objects::Names;
use super::tensors::TensorState;
use super::{Anchor, Form, Heap, Label};
use crate::layout::cpython::class::Class;
use crate::layout::cpython::object::Object;
use crate::layout::cpython::{Shape, Tracked, without_collector};
use crate::layout::torch::Torch;
use crate::look::guard;
use crate::platform::arch::prefetch;
use crate::tracking;

/// A smaller leaf is counted with the objects that refer to it, each taking an equal share.
const SMALLEST_LEAF_NODE: u64 = 4096;
/// Larger objects come from `malloc` rather than from Python's arenas.
const LARGEST_ARENA_OBJECT: u64 = 512;
const BYTES_PER_ANCHOR: u64 = 32 << 10;
/// The least that a whole look takes for each object. A walk that could not finish gives up before it has paused for long.
const BYTES_PER_NODE: u64 = 40;

/// So many steps ahead an object is asked for from memory, and half as many the block with its items or a tensor's C++ side.
const LEAD: usize = 12;

/// The object in either is the subject, which gets a node however small it is.
#[derive(Clone, Copy)]
pub enum Reach<'py> {
    Everything(Option<Object<'py>>),
    /// Stops at modules and classes. It is quick, but cannot follow an autograd graph into Python objects.
    From(Object<'py>),
}

pub(super) struct Walker<'py> {
    pub py: Python<'py>,
    pub heap: Heap,
    pub torch: Torch,
    pub tensors: TensorState,
    /// Modules and their dictionaries. They are roots, and no path should run through one.
    pub namespaces: FixedBitSet,
    /// The objects that the collector does not track, in the order of their nodes, until they are expanded.
    untracked: VecDeque<Object<'py>>,
    pub classes: Classes,
    pub names: Names<'py>,
    /// Its address, or zero.
    subject: usize,
    bytes_since_anchor: u64,
    /// Where the walk is of one object, each of its leaves counts whole, the first time that it is met.
    leaves_met: Option<FxHashSet<usize>>,
}

/// Runs no Python code and never lets go of the GIL. With `at_exit`, the frames of an uncaught exception count as running.
pub fn walk<'py>(py: Python<'py>, reach: Reach<'py>, at_exit: bool) -> Heap {
    without_collector(py, || copy_heap(py, reach, at_exit))
}

fn copy_heap<'py>(py: Python<'py>, reach: Reach<'py>, at_exit: bool) -> Heap {
    let (tracked, subject) = match reach {
        Reach::Everything(subject) => (Tracked::gather(py), subject),
        Reach::From(subject) => (Tracked::none(py), Some(subject)),
    };
    guard::claim(BYTES_PER_NODE * tracked.numbering().count() as u64);
    let is_whole = matches!(reach, Reach::Everything(_));
    let mut walker = Walker {
        py,
        heap: Heap::new(tracked.numbering()),
        torch: Torch::new(),
        tensors: TensorState::default(),
        namespaces: FixedBitSet::new(),
        untracked: VecDeque::new(),
        classes: Classes::new(),
        names: Names::default(),
        subject: subject.map_or(0, Object::address),
        bytes_since_anchor: 0,
        leaves_met: (!is_whole).then(FxHashSet::default),
    };
    tracked.unaligned.iter().for_each(|&object| _ = walker.node_of(object));
    walker.heap.subject = subject.map(|subject| walker.node_of(subject));
    walker.add_modules();
    let frames = if is_whole { walker.add_frames(at_exit) } else { Vec::new() };
    let first_untracked = walker.expand_tracked(&tracked);
    walker.expand_the_rest(first_untracked, is_whole);
    walker.finish_frames(frames);
    walker.heap.addresses.drop_index();
    walker.heap.labels.forget_objects();
    walker.heap
}

impl<'py> Walker<'py> {
    /// Returns the next node.
    fn expand_tracked(&mut self, tracked: &Tracked<'py>) -> Node {
        let mut node = 0;
        tracked.for_each_run(|run| {
            run.iter().take(LEAD).for_each(|object| object.prefetch());
            for (index, &object) in run.iter().enumerate() {
                self.prefetch(run.get(index + LEAD / 2).copied(), run.get(index + LEAD).copied());
                self.expand_object(node, object);
                self.finish_node(node);
                node += 1;
            }
        });
        node
    }

    fn expand_the_rest(&mut self, mut node: Node, is_whole: bool) {
        while (node as usize) < self.heap.graph.node_count() {
            match self.heap.kind(node).form {
                Form::Python(shape) => {
                    let is_boundary = self.namespaces.contains(node as usize) || shape == Shape::Type;
                    let is_wanted = is_whole || !is_boundary || self.heap.subject == Some(node);
                    self.prefetch(self.untracked.get(LEAD / 2).copied(), self.untracked.get(LEAD).copied());
                    if let Some(object) = self.untracked.pop_front().filter(|_| is_wanted) {
                        self.expand_object(node, object);
                    }
                }
                Form::NativeTensor => self.expand_tensor(node, self.heap.addresses.of(node)),
                Form::AutogradNode => self.expand_autograd_node(node),
                // These get their edges once everything else is known.
                Form::RunningFrame | Form::Storage => {}
            }
            self.finish_node(node);
            node += 1;
        }
    }

    #[inline(always)]
    fn prefetch(&mut self, near: Option<Object<'py>>, far: Option<Object<'py>>) {
        far.into_iter().for_each(Object::prefetch);
        let Some(near) = near else { return };
        let class = self.class_of(near);
        let (is_tensor, [_, buffer]) = (class.shape == Shape::Tensor, class.allocations(near));
        if is_tensor { self.torch.prefetch_tensor(near) } else { prefetch(buffer) }
    }

    #[inline]
    fn finish_node(&mut self, node: Node) {
        self.heap.graph.give_pending_to(node);
        checkpoint(node as usize);
    }

    #[inline(always)]
    pub fn class_of(&mut self, object: Object<'py>) -> &Class {
        &self.classes.of(object, &mut self.heap).class
    }

    fn add_untracked(&mut self, object: Object<'py>, may_be_met_again: bool) -> Node {
        let kind = self.classes.of(object, &mut self.heap).kind;
        self.untracked.push_back(object);
        self.heap.add_node(object.address(), kind, may_be_met_again)
    }

    pub fn node_of(&mut self, object: Object<'py>) -> Node {
        self.heap.addresses.node_at(object.address()).unwrap_or_else(|| self.add_untracked(object, true))
    }

    /// Notes that `owner`, the node being expanded, holds a counted reference to `child`.
    #[inline(always)]
    pub fn refer(&mut self, owner: Node, child: Object<'py>, label: impl FnOnce(&mut Self) -> Option<Label>) {
        let Some(references) = child.references().filter(|&count| count > 0) else { return };
        let class = self.class_of(child);
        if class.is_leaf {
            let size = class.size(child);
            if size < SMALLEST_LEAF_NODE && child.address() != self.subject {
                let share = if references == 1 { size } else { self.share_of_leaf(child, size, references) };
                return self.count_bytes(owner, child, share, size);
            }
        }
        let target = self.heap.addresses.tracked_at(child.address()).or_else(|| self.untracked_node(owner, child));
        if let Some(target) = target.filter(|&target| self.account_for_reference(target))
            && let Some(label) = label(self)
        {
            self.add_edge(target, label);
        }
    }

    #[inline]
    fn share_of_leaf(&mut self, leaf: Object<'py>, size: u64, references: u32) -> u64 {
        let Some(met) = &mut self.leaves_met else { return u64::from(size as u32 / references) };
        checkpoint(met.len());
        if met.insert(leaf.address()) { size } else { 0 }
    }

    #[inline(never)]
    fn untracked_node(&mut self, owner: Node, child: Object<'py>) -> Option<Node> {
        let class = self.class_of(child);
        let (shape, is_static_type) = (class.shape, class.shape == Shape::Type && !class.is_collectable(child));
        if is_static_type {
            return None;
        }
        // A tuple or a dictionary of plain values that has one reference will not be met again, unless a frame has
        // borrowed it, as from 3.14.
        let is_met_once = child.references() == Some(1)
            && matches!(shape, Shape::Tuple | Shape::Dict)
            && !matches!(
                self.heap.kind(owner).form,
                Form::RunningFrame | Form::Python(Shape::Frame | Shape::Generator)
            );
        Some(self.heap.addresses.node_at(child.address()).unwrap_or_else(|| self.add_untracked(child, !is_met_once)))
    }

    /// Says whether the reference gets an edge.
    #[inline(always)]
    fn account_for_reference(&mut self, target: Node) -> bool {
        self.heap.outside_references[target as usize] -= 1;
        !self.namespaces.contains(target as usize)
    }

    /// Adds an edge that accounts for one of the target's references.
    pub fn link(&mut self, target: Node, label: Label) {
        if self.account_for_reference(target) {
            self.add_edge(target, label);
        }
    }

    #[inline(always)]
    pub fn add_edge(&mut self, target: Node, label: Label) {
        self.heap.graph.push_edge(Edge { target, label: label.pack() });
        // One object can have millions of items, each of which takes room before the next node's turn comes.
        checkpoint(self.heap.graph.edge_count());
    }

    /// Adds to `node` its share of an object's size.
    #[inline(always)]
    pub fn count_bytes(&mut self, node: Node, object: Object<'py>, share: u64, size: u64) {
        self.heap.own_bytes.add(node, share);
        if size > LARGEST_ARENA_OBJECT {
            return self.anchor_blocks(node, object);
        }
        self.bytes_since_anchor += share;
        if self.bytes_since_anchor >= BYTES_PER_ANCHOR {
            self.anchor_in_arena(node, object);
        }
    }

    #[inline(never)]
    fn anchor_blocks(&mut self, node: Node, object: Object<'py>) {
        self.class_of(object).allocations(object).into_iter().for_each(|address| self.anchor(node, address));
    }

    #[cold]
    fn anchor_in_arena(&mut self, node: Node, object: Object<'py>) {
        self.bytes_since_anchor -= BYTES_PER_ANCHOR;
        let [address, _] = self.class_of(object).allocations(object);
        self.heap.anchors.push(Anchor { node, address, weight: BYTES_PER_ANCHOR as u32 });
    }

    /// Notes that the block at `address`, if it is tracked, is part of `node`.
    pub fn anchor(&mut self, node: Node, address: usize) {
        if address != 0 && tracking::may_be_tracked(address) {
            self.heap.anchors.push(Anchor { node, address, weight: 0 });
        }
    }
}
