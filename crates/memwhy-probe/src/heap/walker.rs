//! Turns Python objects into nodes and edges.

use std::collections::VecDeque;
use std::rc::Rc;

use hashbrown::HashTable;
use memwhy_graph::{Edge, Graph, Node};
use pyo3::Python;
use rustc_hash::{FxHashMap, FxHashSet};

use super::ahead::ahead;
use super::objects::Names;
use super::tensors::TensorState;
use super::{Anchor, Form, Heap, Kind, Label};
use crate::layout::cpython::class::{self, Class, Shape};
use crate::layout::cpython::object::Object;
use crate::layout::cpython::{Tracked, without_collector};
use crate::layout::torch::Torch;
use crate::{alloc, own_heap};

/// A smaller leaf is counted with the objects that refer to it, each taking an equal share.
const SMALLEST_LEAF_NODE: u64 = 4096;
/// Larger objects come from `malloc` rather than from Python's arenas.
const LARGEST_ARENA_OBJECT: u64 = 512;
const BYTES_PER_ANCHOR: u64 = 32 << 10;

const RECENT_CLASSES: usize = 1024;
/// What each node takes before it has any edge.
const BYTES_PER_NODE: u64 = 24;

/// The walk needed more memory than it was allowed.
pub struct OverBudget;

pub struct Walk<'py> {
    pub torch: Torch,
    /// The frames of an uncaught exception count as running.
    pub at_exit: bool,
    /// Bounds the probe's own mappings.
    pub memory_budget: u64,
    pub reach: Reach<'py>,
}

/// The object in either is the subject, which gets a node however small it is.
#[derive(Clone, Copy)]
pub enum Reach<'py> {
    Everything(Option<Object<'py>>),
    /// Stops at modules and classes. It is quick, but cannot follow an autograd graph into Python objects.
    From(Object<'py>),
}

pub(super) struct KnownClass {
    pub class: Rc<Class>,
    kind: u32,
    pub edges_to_it: u32,
}

pub(super) struct Walker<'py> {
    pub py: Python<'py>,
    pub heap: Heap,
    pub torch: Torch,
    pub tensors: TensorState,
    /// The edges of the node that is being expanded.
    pub edges: Vec<Edge>,
    /// Modules and their dictionaries. They are roots, and no path should run through one.
    pub namespaces: FxHashSet<Node>,
    /// The first nodes, by the same numbers.
    pub tracked: Rc<Tracked<'py>>,
    /// The other nodes that can be met twice.
    index: HashTable<Node>,
    /// The other nodes' objects, in order, until they are expanded.
    untracked: VecDeque<Object<'py>>,
    pub classes: Vec<KnownClass>,
    class_numbers: FxHashMap<usize, usize>,
    recent_classes: Vec<(usize, usize)>,
    pub names: Names,
    bytes_since_anchor: u64,
    memory_budget: u64,
    is_over_budget: bool,
    /// Where the walk is of one object, each of its leaves counts whole, the first time that it is met.
    leaves_met: Option<FxHashSet<usize>>,
}

/// Runs no Python code and never lets go of the GIL.
pub fn walk<'py>(py: Python<'py>, plan: Walk<'py>) -> Result<Heap, OverBudget> {
    without_collector(py, || copy_heap(py, plan))
}

fn has_room(memory_budget: u64, bytes: u64) -> bool {
    own_heap::mapped_bytes() + bytes <= memory_budget && !own_heap::exhausted()
}

fn copy_heap<'py>(
    py: Python<'py>,
    Walk { torch, at_exit, memory_budget, reach }: Walk<'py>,
) -> Result<Heap, OverBudget> {
    let has_room = |bytes: u64| has_room(memory_budget, bytes);
    let (tracked, subject) = match reach {
        Reach::Everything(subject) => (Tracked::gather(py, || has_room(0)), subject),
        Reach::From(subject) => (Some(Tracked::none(py)), Some(subject)),
    };
    let tracked = tracked.filter(|tracked| has_room(BYTES_PER_NODE * tracked.count() as u64));
    let tracked = Rc::new(tracked.ok_or(OverBudget)?);
    let mut walker = Walker {
        py,
        heap: Heap { graph: Graph::with_nodes(tracked.count()), ..Heap::default() },
        torch,
        tensors: TensorState::default(),
        edges: Vec::new(),
        namespaces: FxHashSet::default(),
        tracked: Rc::clone(&tracked),
        index: HashTable::new(),
        untracked: VecDeque::new(),
        classes: Vec::new(),
        class_numbers: FxHashMap::default(),
        recent_classes: vec![(0, 0); RECENT_CLASSES],
        names: Names::default(),
        bytes_since_anchor: 0,
        memory_budget,
        is_over_budget: false,
        leaves_met: matches!(reach, Reach::From(_)).then(FxHashSet::default),
    };
    walker.heap.reserve(tracked.count() + tracked.count() / 4);
    ahead(tracked.objects(), Object::prefetch).for_each(|object| walker.enter(object));
    tracked.unaligned.iter().for_each(|&object| _ = walker.node_of(object));
    walker.heap.subject = subject.map(|subject| walker.node_of(subject));
    let is_whole = matches!(reach, Reach::Everything(_));
    walker.add_modules();
    let frames = if is_whole { walker.add_frames(at_exit) } else { Vec::new() };

    let mut next = 0;
    let mut step = |walker: &mut Walker<'py>, object| {
        walker.expand(next, object);
        next += 1;
        (has_room(0) && !walker.is_over_budget).then_some(next).ok_or(OverBudget)
    };
    let mut expanded =
        ahead(tracked.objects(), Object::prefetch).try_fold(0, |_, object| step(&mut walker, Some(object)))?;
    while (expanded as usize) < walker.heap.graph.node_count() {
        let is_object = matches!(walker.heap.kind(expanded).form, Form::Python(_));
        let object = is_object.then(|| walker.untracked.pop_front()).flatten();
        let is_boundary =
            walker.namespaces.contains(&expanded) || walker.heap.kind(expanded).form == Form::Python(Shape::Type);
        let is_wanted = is_whole || !is_boundary || walker.heap.subject == Some(expanded);
        expanded = step(&mut walker, object.filter(|_| is_wanted))?;
    }
    walker.finish_frames(frames);
    walker.finish_storages();
    Ok(walker.heap)
}

fn hash(address: usize) -> u64 {
    // Neighbours in memory stay neighbours in the table, which the cache rewards. The top bits are the table's tag.
    let scattered = (address as u64 >> 12).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (scattered >> 20).wrapping_add(address as u64 >> 4 & 0xff)
        ^ (address as u64).wrapping_mul(0xD6E8_FEB8_6659_FD93) & 0xfe << 56
}

impl<'py> Walker<'py> {
    #[inline]
    pub fn known(&self, address: usize) -> Option<Node> {
        let indexed = || self.index.find(hash(address), |&node| self.heap.addresses[node as usize] == address).copied();
        self.tracked.number_of(address).or_else(indexed)
    }

    pub fn add_kind(&mut self, kind: Kind) -> u32 {
        self.heap.kinds.push(kind);
        self.heap.kinds.len() as u32 - 1
    }

    /// A node with address zero cannot be looked up.
    pub fn add_node(&mut self, address: usize, kind: u32) -> Node {
        let node = self.heap.graph.add_node();
        self.heap.describe_next(address, kind, 0);
        if address != 0 {
            self.add_to_index(node);
        }
        node
    }

    fn add_to_index(&mut self, node: Node) {
        let hash_of = |&node: &Node| hash(self.heap.addresses[node as usize]);
        self.index.insert_unique(hash_of(&node), node, hash_of);
    }

    #[inline]
    pub fn class_number(&mut self, object: Object<'py>) -> usize {
        let address = object.type_object().address();
        let slot = (address >> 4) % RECENT_CLASSES;
        if self.recent_classes[slot].0 != address {
            self.recent_classes[slot] = (address, self.find_class(object));
        }
        self.recent_classes[slot].1
    }

    #[cold]
    fn find_class(&mut self, object: Object<'py>) -> usize {
        if let Some(&number) = self.class_numbers.get(&object.type_object().address()) {
            return number;
        }
        let class = Class::of(object);
        let kind = self.add_kind(Kind {
            form: Form::Python(class.shape),
            lineage: class::lineage(object.type_object()),
            written_in_python: class.written_in_python,
            basic_size: class.basic_size(),
        });
        self.class_numbers.insert(object.type_object().address(), self.classes.len());
        self.classes.push(KnownClass { class: Rc::new(class), kind, edges_to_it: 0 });
        self.classes.len() - 1
    }

    pub fn class_of(&mut self, object: Object<'py>) -> &Class {
        let number = self.class_number(object);
        &self.classes[number].class
    }

    /// Describes the object of the next node.
    #[inline]
    fn enter(&mut self, object: Object<'py>) {
        let number = self.class_number(object);
        let (KnownClass { class, kind, .. }, node) = (&self.classes[number], self.heap.addresses.len() as Node);
        self.heap.describe_next(object.address(), *kind, object.references().map_or(i32::MAX, |count| count as i32));
        if class.shape == Shape::Tensor {
            self.register_tensor(node);
        }
    }

    fn add_untracked(&mut self, object: Object<'py>) -> Node {
        self.enter(object);
        self.untracked.push_back(object);
        self.heap.graph.add_node()
    }

    #[inline]
    pub fn node_of(&mut self, object: Object<'py>) -> Node {
        self.known(object.address()).unwrap_or_else(|| {
            let node = self.add_untracked(object);
            self.add_to_index(node);
            node
        })
    }

    /// Notes that `owner`, the node being expanded, holds a counted reference to `child`.
    #[inline]
    pub fn refer(&mut self, owner: Node, child: Object<'py>, label: impl FnOnce(&mut Self) -> Label) {
        let Some(references) = child.references().filter(|&count| count > 0 && !self.is_over_budget) else { return };
        let class = self.class_of(child);
        if class.is_leaf() {
            let (size, allocations) = (class.size(child), class.allocations(child));
            if size < SMALLEST_LEAF_NODE
                && self.heap.subject.is_none_or(|node| self.heap.addresses[node as usize] != child.address())
            {
                let share = match &mut self.leaves_met {
                    Some(met) if references > 1 => {
                        let (is_new, count) = (met.insert(child.address()), met.len());
                        self.check_budget(count);
                        if is_new { size } else { 0 }
                    }
                    _ => u64::from(size as u32 / references),
                };
                return self.count_bytes(owner, share, size, allocations);
            }
        } else if class.shape == Shape::Type && !class.is_collectable(child) {
            return;
        }
        // A tuple or a dictionary of plain values that has one reference will not be met again, unless a frame has
        // borrowed it, as from 3.14.
        let is_met_once = references == 1
            && matches!(self.class_of(child).shape, Shape::Tuple | Shape::Dict)
            && !matches!(
                self.heap.kind(owner).form,
                Form::RunningFrame | Form::Python(Shape::Frame | Shape::Generator)
            );
        let target = match self.known(child.address()) {
            None if is_met_once => self.add_untracked(child),
            known => known.unwrap_or_else(|| self.node_of(child)),
        };
        let label = label(self);
        self.link(target, label);
    }

    /// Adds an edge that accounts for one of the target's references.
    #[inline]
    pub fn link(&mut self, target: Node, label: Label) {
        self.heap.outside_references[target as usize] -= 1;
        if !self.namespaces.contains(&target) {
            self.edges.push(Edge { target, label: label.pack() });
            self.check_budget(self.edges.len());
        }
    }

    /// One object can have millions of items, each of which takes room here before the next node's turn comes.
    #[inline]
    fn check_budget(&mut self, items: usize) {
        if items.is_multiple_of(4096) {
            self.is_over_budget |= !has_room(self.memory_budget, 16 * items as u64);
        }
    }

    #[inline]
    pub fn count_bytes(&mut self, node: Node, share: u64, size: u64, allocations: [usize; 2]) {
        self.heap.own_bytes.add(node, share);
        if size > LARGEST_ARENA_OBJECT {
            return allocations.into_iter().for_each(|address| self.anchor(node, address));
        }
        self.bytes_since_anchor += share;
        if self.bytes_since_anchor >= BYTES_PER_ANCHOR {
            self.bytes_since_anchor -= BYTES_PER_ANCHOR;
            self.heap.anchors.push(Anchor { node, address: allocations[0], weight: BYTES_PER_ANCHOR as u32 });
        }
    }

    /// Notes that the block at `address`, if it is tracked, is part of `node`.
    pub fn anchor(&mut self, node: Node, address: usize) {
        if address != 0 && alloc::may_be_tracked(address) {
            self.heap.anchors.push(Anchor { node, address, weight: 0 });
        }
    }

    fn expand(&mut self, node: Node, object: Option<Object<'py>>) {
        self.edges.clear();
        match (object, self.heap.kind(node).form) {
            (Some(object), _) => self.expand_object(node, object),
            (None, Form::NativeTensor) => self.expand_tensor(node, self.heap.addresses[node as usize]),
            (None, Form::AutogradNode) => self.expand_autograd_node(node),
            // Frames and storages get their edges once everything else is known.
            (None, _) => return,
        }
        self.heap.graph.set_edges(node, &self.edges);
    }
}
