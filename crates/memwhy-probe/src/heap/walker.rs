//! Turns Python objects into nodes and edges.

use std::collections::VecDeque;
use std::rc::Rc;

use hashbrown::HashTable;
use memwhy_graph::{Edge, Graph, Node};
use pyo3::Python;
use rustc_hash::{FxHashMap, FxHashSet};

use super::ahead::{Delay, ahead};
use super::tensors::TensorState;
use super::{Anchor, Form, Heap, Kind, Label, Way};
use crate::layout::cpython::Tracked;
use crate::layout::cpython::class::{self, Class, Name, Shape};
use crate::layout::cpython::object::Object;
use crate::layout::torch::Torch;
use crate::{alloc, own_heap};

/// A smaller leaf is counted with the objects that refer to it, each taking an equal share.
const SMALLEST_LEAF_NODE: u64 = 4096;
/// Larger objects come from `malloc` rather than from Python's arenas.
const LARGEST_ARENA_OBJECT: u64 = 512;
const BYTES_PER_ANCHOR: u64 = 32 << 10;

/// Past this many instances a class is sure to be reached, and further edges to it would only take room.
const MOST_CLASS_EDGES: u32 = 1024;
/// In a larger subclass of `dict`, keys are not told from values.
const MOST_TOLD_KEYS: usize = 50_000;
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

struct KnownClass {
    class: Rc<Class>,
    kind: u32,
    edges_to_it: u32,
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
    tracked: Rc<Tracked<'py>>,
    /// The other nodes that can be met twice.
    index: HashTable<Node>,
    /// The other nodes' objects, in order, until they are expanded.
    untracked: VecDeque<Object<'py>>,
    classes: Vec<KnownClass>,
    class_numbers: FxHashMap<usize, usize>,
    recent_classes: Vec<(usize, usize)>,
    /// The labels for what the object that is being traversed refers to, and for a dictionary, its keys.
    names: Vec<(usize, Label)>,
    keys: FxHashSet<usize>,
    bytes_since_anchor: u64,
}

/// Runs no Python code and never lets go of the GIL.
pub fn walk<'py>(
    py: Python<'py>,
    Walk { torch, at_exit, memory_budget, reach }: Walk<'py>,
) -> Result<Heap, OverBudget> {
    let has_room = |bytes: u64| own_heap::mapped_bytes() + bytes <= memory_budget && !own_heap::exhausted();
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
        names: Vec::new(),
        keys: FxHashSet::default(),
        bytes_since_anchor: 0,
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
        has_room(0).then_some(next).ok_or(OverBudget)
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
    fn class_number(&mut self, object: Object<'py>) -> usize {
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
        let Some(references) = child.references().filter(|&count| count > 0) else { return };
        let class = self.class_of(child);
        if class.is_leaf() {
            let (size, allocations) = (class.size(child), class.allocations(child));
            if size < SMALLEST_LEAF_NODE
                && self.heap.subject.is_none_or(|node| self.heap.addresses[node as usize] != child.address())
            {
                return self.count_bytes(owner, u64::from(size as u32 / references), size, allocations);
            }
        } else if class.shape == Shape::Type && !class.is_collectable(child) {
            return;
        }
        // A tuple or a dictionary of plain values that has one reference will not be met again.
        let is_met_once = references == 1 && matches!(self.class_of(child).shape, Shape::Tuple | Shape::Dict);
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
        }
    }

    #[inline]
    fn count_bytes(&mut self, node: Node, share: u64, size: u64, allocations: [usize; 2]) {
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

    fn expand_object(&mut self, node: Node, object: Object<'py>) {
        let number = self.class_number(object);
        let class = Rc::clone(&self.classes[number].class);
        let size = class.size(object);
        self.count_bytes(node, size, size, class.allocations(object));
        match class.shape {
            Shape::Dict if class.exact => self.expand_dict(node, object),
            Shape::List | Shape::Tuple if class.exact => {
                // In a short tuple the position means something.
                let is_record = class.shape == Shape::Tuple && size <= 128;
                for (index, item) in ahead(object.items(), Object::prefetch).enumerate() {
                    self.refer(node, item, |_| if is_record { Label::Index(index as u32) } else { Way::Item.into() });
                }
            }
            _ => self.expand_by_traversal(node, object, &class, number),
        }
        match class.shape {
            Shape::Function => {
                for (name, cell) in class.closure(object) {
                    let (target, label) = (self.node_of(cell), self.name_label(Name::Local(name)).pack());
                    self.edges.push(Edge { target, label });
                }
            }
            Shape::Deque => self.heap.capacities.extend(class.capacity(object).map(|most| (node, most))),
            Shape::Array => self.expand_array(node, object, &class),
            shape => self.expand_torch_object(node, shape),
        }
    }

    fn expand_dict(&mut self, node: Node, dict: Object<'py>) {
        let count = dict.entry_count();
        for (key, value) in ahead(dict.entries(), |(key, value)| [key, value].into_iter().for_each(Object::prefetch)) {
            self.refer(node, key, |_| Way::DictKey.into());
            self.refer(node, value, |this| this.key_label(key, count));
        }
    }

    /// The keys of a large dictionary are data, unless they are names, which Python interns.
    fn key_label(&mut self, key: Object<'py>, entry_count: usize) -> Label {
        let may_be_name = entry_count <= 64 || entry_count <= 5000 && key.is_interned_string();
        may_be_name.then(|| self.heap.labels.intern_object(key)).flatten().map_or(Way::Item.into(), Label::Key)
    }

    pub fn name_label(&mut self, name: Name<'_, 'py>) -> Label {
        let labels = &mut self.heap.labels;
        let label = match name {
            Name::Dict => Some(Way::Dict.into()),
            Name::Slot(name) => Some(Label::Attribute(labels.intern(name))),
            Name::Attribute(name) => labels.intern_object(name).map(Label::Attribute),
            Name::Local(name) => labels.intern_object(name).map(Label::Local),
        };
        label.unwrap_or(Way::Unnamed.into())
    }

    /// `tp_traverse` says what is referred to but not under which name; the fields' addresses say that.
    fn expand_by_traversal(&mut self, node: Node, object: Object<'py>, class: &Class, class_number: usize) {
        let otherwise = match class.shape {
            Shape::Dict | Shape::List | Shape::Tuple | Shape::Set | Shape::Deque | Shape::CacheWrapper => Way::Item,
            Shape::Cell => Way::Through,
            Shape::Frame | Shape::Generator => Way::Temporary,
            _ => Way::Unnamed,
        };
        let mut has_names = false;
        let mut visit = |child: Object<'py>| {
            if child.address() == object.type_object().address() {
                return self.refer_to_class(node, child, class_number);
            }
            let named = |this: &mut Self| {
                if !std::mem::replace(&mut has_names, true) {
                    this.gather_names(object, class);
                }
                let found = this.names.iter().find(|(address, _)| *address == child.address());
                let unnamed = || if this.keys.contains(&child.address()) { Way::DictKey } else { otherwise }.into();
                found.map_or_else(unnamed, |&(_, label)| label)
            };
            self.refer(node, child, named);
        };
        let mut delay = Delay::new();
        class.traverse(object, |child| {
            child.prefetch();
            delay.push(child).into_iter().for_each(&mut visit);
        });
        std::iter::from_fn(|| delay.pop()).for_each(visit);
    }

    fn refer_to_class(&mut self, instance: Node, class: Object<'py>, class_number: usize) {
        let edges_before = self.edges.len();
        self.refer(instance, class, |_| Way::Class.into());
        match &mut self.classes[class_number].edges_to_it {
            &mut MOST_CLASS_EDGES => self.edges.truncate(edges_before),
            count => *count += 1,
        }
    }

    fn gather_names(&mut self, object: Object<'py>, class: &Class) {
        self.names.clear();
        class.names(object, |name, address| {
            if address != 0 {
                let label = self.name_label(name);
                self.names.push((address, label));
            }
        });
        let count = object.entry_count();
        for (key, value) in object.entries().take_while(|_| count <= 64) {
            let label = self.key_label(key, count);
            self.names.push((value.address(), label));
        }
        if !self.keys.is_empty() {
            self.keys = FxHashSet::default();
        }
        let keys = object.entries().take_while(|_| count <= MOST_TOLD_KEYS).map(|(key, _)| key.address());
        self.keys.extend(keys.filter(|&key| self.tracked.number_of(key).is_some()));
    }
}
