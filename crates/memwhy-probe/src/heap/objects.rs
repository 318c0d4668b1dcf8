//! The edges of Python objects, and their names.

use std::rc::Rc;

use memwhy_graph::{Edge, Node};
use rustc_hash::FxHashSet;

use super::ahead::{Delay, ahead};
use super::walker::Walker;
use super::{Label, Way};
use crate::layout::cpython::class::{Class, Name, Shape};
use crate::layout::cpython::object::Object;

/// Past this many instances a class is sure to be reached, and further edges to it would only take room.
const MOST_CLASS_EDGES: u32 = 1024;
/// In a larger subclass of `dict`, keys are not told from values.
const MOST_TOLD_KEYS: usize = 50_000;

/// What the object that is being traversed calls the objects that it refers to, by their addresses.
#[derive(Default)]
pub(super) struct Names {
    labels: Vec<(usize, Label)>,
    keys: FxHashSet<usize>,
}

impl<'py> Walker<'py> {
    pub(super) fn expand_object(&mut self, node: Node, object: Object<'py>) {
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
                let found = this.names.labels.iter().find(|(address, _)| *address == child.address());
                let unnamed =
                    || if this.names.keys.contains(&child.address()) { Way::DictKey } else { otherwise }.into();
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
        self.names.labels.clear();
        class.names(object, |name, address| {
            if address != 0 {
                let label = self.name_label(name);
                self.names.labels.push((address, label));
            }
        });
        let count = object.entry_count();
        for (key, value) in object.entries().take_while(|_| count <= 64) {
            let label = self.key_label(key, count);
            self.names.labels.push((value.address(), label));
        }
        if !self.names.keys.is_empty() {
            self.names.keys = FxHashSet::default();
        }
        let keys = object.entries().take_while(|_| count <= MOST_TOLD_KEYS).map(|(key, _)| key.address());
        self.names.keys.extend(keys.filter(|&key| self.tracked.number_of(key).is_some()));
    }
}
