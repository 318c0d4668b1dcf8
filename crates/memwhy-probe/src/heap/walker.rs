//! Turns Python objects into nodes and edges.

use std::rc::Rc;

use hashbrown::HashTable;
use memwhy_graph::{Edge, Node};
use pyo3::Python;
use rustc_hash::{FxHashMap, FxHashSet};

use super::tensors::TensorState;
use super::{Anchor, Form, Heap, Kind, Label, Way};
use crate::layout::cpython;
use crate::layout::cpython::class::{self, Class, Name, Shape};
use crate::layout::cpython::object::Object;
use crate::layout::torch::Torch;
use crate::{alloc, own_heap};

/// A smaller leaf is counted with the objects that refer to it, each taking an equal share.
const SMALLEST_LEAF_NODE: u64 = 4096;
/// Larger objects come from `malloc` rather than from Python's arenas.
const LARGEST_ARENA_OBJECT: u64 = 512;
const BYTES_PER_ANCHOR: u64 = 32 << 10;

/// The walk needed more memory than it was allowed.
pub struct OverBudget;

pub(super) struct Walker<'py> {
    pub py: Python<'py>,
    pub heap: Heap,
    pub torch: Torch,
    pub tensors: TensorState,
    /// The edges of the node that is being expanded.
    pub edges: Vec<Edge>,
    /// Modules and their dictionaries. They are roots, and no path should run through one.
    pub namespaces: FxHashSet<Node>,
    /// The object behind each node that is one.
    objects: Vec<Option<Object<'py>>>,
    index: HashTable<Node>,
    classes: FxHashMap<usize, (u32, Rc<Class>)>,
    names: Vec<(usize, Label)>,
    bytes_since_anchor: u64,
}

/// Runs no Python code and never lets go of the GIL. With `at_exit`, the frames of an uncaught exception count as
/// running. `memory_budget` bounds the probe's own mappings.
pub fn walk(py: Python, torch: Torch, at_exit: bool, memory_budget: u64) -> Result<Heap, OverBudget> {
    let mut walker = Walker {
        py,
        heap: Heap::default(),
        torch,
        tensors: TensorState::default(),
        edges: Vec::new(),
        namespaces: FxHashSet::default(),
        objects: Vec::new(),
        index: HashTable::new(),
        classes: FxHashMap::default(),
        names: Vec::new(),
        bytes_since_anchor: 0,
    };
    let affordable = || own_heap::mapped_bytes() <= memory_budget && !own_heap::exhausted();
    cpython::for_each_tracked(py, |object| {
        walker.node_of(object);
        affordable()
    });
    let frames = walker.add_roots(at_exit);
    let mut next = 0;
    while next < walker.objects.len() && affordable() {
        walker.expand(next as Node);
        next += 1;
    }
    if !affordable() {
        return Err(OverBudget);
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
    pub fn known(&self, address: usize) -> Option<Node> {
        self.index.find(hash(address), |&node| self.heap.addresses[node as usize] == address).copied()
    }

    pub fn add_kind(&mut self, kind: Kind) -> u32 {
        self.heap.kinds.push(kind);
        self.heap.kinds.len() as u32 - 1
    }

    /// A node with address zero cannot be looked up.
    pub fn add_node(&mut self, address: usize, kind: u32) -> Node {
        let heap = &mut self.heap;
        let node = heap.graph.add_node();
        heap.addresses.push(address);
        heap.kind_of.push(kind);
        heap.own_bytes.push(0);
        heap.outside_references.push(0);
        self.objects.push(None);
        if address != 0 {
            self.index.insert_unique(hash(address), node, |&node| hash(heap.addresses[node as usize]));
        }
        node
    }

    pub fn class_of(&mut self, object: Object<'py>) -> (u32, &Rc<Class>) {
        let kinds = &mut self.heap.kinds;
        let (kind, class) = self.classes.entry(object.type_object().address()).or_insert_with(|| {
            let class = Class::of(object);
            kinds.push(Kind {
                form: Form::Python(class.shape),
                lineage: class::lineage(object.type_object()),
                written_in_python: class.written_in_python,
                basic_size: class.basic_size(),
            });
            (kinds.len() as u32 - 1, Rc::new(class))
        });
        (*kind, class)
    }

    pub fn node_of(&mut self, object: Object<'py>) -> Node {
        self.known(object.address()).unwrap_or_else(|| {
            let (kind, class) = self.class_of(object);
            let is_tensor = class.shape == Shape::Tensor;
            let node = self.add_node(object.address(), kind);
            self.objects[node as usize] = Some(object);
            self.heap.outside_references[node as usize] = object.references().map_or(i32::MAX, |count| count as i32);
            if is_tensor {
                self.register_tensor(node);
            }
            node
        })
    }

    /// Notes that `owner`, the node being expanded, holds a counted reference to `child`.
    pub fn refer(&mut self, owner: Node, child: Object<'py>, label: impl FnOnce(&mut Self) -> Label) {
        let Some(references) = child.references().filter(|&count| count > 0) else { return };
        let (_, class) = self.class_of(child);
        if class.is_leaf() {
            let (size, allocations) = (class.size(child), class.allocations(child));
            if size < SMALLEST_LEAF_NODE {
                return self.count_bytes(owner, size / u64::from(references), size, allocations);
            }
        } else if class.shape == Shape::Type && !class.is_collectable(child) {
            return;
        }
        let target = self.node_of(child);
        let label = label(self);
        self.link(target, label);
    }

    /// Adds an edge that accounts for one of the target's references.
    pub fn link(&mut self, target: Node, label: Label) {
        self.heap.outside_references[target as usize] -= 1;
        if !self.namespaces.contains(&target) {
            self.edges.push(Edge { target, label: label.pack() });
        }
    }

    fn count_bytes(&mut self, node: Node, share: u64, size: u64, allocations: [usize; 2]) {
        self.heap.own_bytes[node as usize] += share;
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

    fn expand(&mut self, node: Node) {
        self.edges.clear();
        match (self.objects[node as usize], self.heap.kind(node).form) {
            (Some(object), _) => self.expand_object(node, object),
            (None, Form::NativeTensor) => self.expand_tensor(node, self.heap.addresses[node as usize]),
            (None, Form::AutogradNode) => self.expand_autograd_node(node),
            // Frames and storages get their edges once everything else is known.
            (None, _) => return,
        }
        self.heap.graph.set_edges(node, &self.edges);
    }

    fn expand_object(&mut self, node: Node, object: Object<'py>) {
        let class = Rc::clone(self.class_of(object).1);
        let size = class.size(object);
        self.count_bytes(node, size, size, class.allocations(object));
        match class.shape {
            Shape::Dict if class.exact => self.expand_dict(node, object),
            Shape::List | Shape::Tuple if class.exact => {
                // In a short tuple the position means something.
                let is_record = class.shape == Shape::Tuple && size <= 128;
                for (index, item) in object.items().enumerate() {
                    self.refer(node, item, |_| if is_record { Label::Index(index as u32) } else { Way::Item.into() });
                }
            }
            _ => self.expand_by_traversal(node, object, &class),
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
        for (key, value) in dict.entries() {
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
    fn expand_by_traversal(&mut self, node: Node, object: Object<'py>, class: &Class) {
        let mut names = std::mem::take(&mut self.names);
        names.clear();
        names.push((object.type_object().address(), Way::Class.into()));
        class.names(object, |name, address| {
            if address != 0 {
                names.push((address, self.name_label(name)));
            }
        });
        let count = object.entry_count();
        if count <= 64 {
            names.extend(object.entries().map(|(key, value)| (value.address(), self.key_label(key, count))));
        }
        let otherwise = match class.shape {
            Shape::Dict | Shape::List | Shape::Tuple | Shape::Set | Shape::Deque | Shape::CacheWrapper => Way::Item,
            Shape::Cell => Way::Through,
            Shape::Frame | Shape::Generator => Way::Temporary,
            _ => Way::Unnamed,
        };
        class.traverse(object, |child| {
            let named = |_: &mut Self| {
                names
                    .iter()
                    .find(|(address, _)| *address == child.address())
                    .map_or(otherwise.into(), |&(_, label)| label)
            };
            self.refer(node, child, named);
        });
        self.names = names;
    }
}
