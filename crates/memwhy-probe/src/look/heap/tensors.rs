//! The edges that `tp_traverse` does not report: those of tensors, storages, autograd nodes and arrays.

use std::cmp::Reverse;

use memwhy_graph::{Edge, Node};
use memwhy_record::{Device, Role};
use rustc_hash::FxHashMap;

use super::walker::Walker;
use super::{Buffer, BufferKind, Form, Heap, Kind, View, Way};
use crate::layout::cpython::Shape;
use crate::layout::cpython::class::Class;
use crate::layout::cpython::object::Object;
use crate::layout::numpy::Array;
use crate::layout::rtti::Family;
use crate::layout::torch::{LARGEST_SAVED_VARIABLE, Link};

/// Of smaller tensors and arrays, only so many are described.
const ALWAYS_DESCRIBED: u64 = 64 << 10;
const MOST_SMALL_DESCRIBED: usize = 4096;
/// A smaller storage counts as shown whole.
const SMALLEST_VIEWED: u64 = 4096;

#[derive(Default)]
pub(super) struct TensorState {
    /// The kind for each C++ class.
    kinds: FxHashMap<usize, u32>,
    links: Vec<Link>,
}

impl<'py> Walker<'py> {
    pub(super) fn expand_torch_object(&mut self, node: Node, object: Object<'py>, shape: Shape) {
        let address = object.address();
        match shape {
            Shape::Tensor => match self.torch.tensor_behind(object) {
                Some(tensor) => {
                    self.heap.read_tensors += 1;
                    self.expand_tensor(node, tensor);
                }
                None => self.heap.unread_tensors += 1,
            },
            Shape::Storage | Shape::AutogradWrapper => {
                let family = if shape == Shape::Storage { Family::Storage } else { Family::Node };
                let target = self.torch.behind(address, family);
                self.link_native(target, Way::Through);
            }
            Shape::AutogradContext | Shape::SavedTensor => {
                // pybind11 keeps the C++ value apart from the Python object.
                let (object, fields) = match shape {
                    Shape::SavedTensor => {
                        (self.torch.memory.field(address, 16).unwrap_or(0), 0..LARGEST_SAVED_VARIABLE)
                    }
                    _ => (address, 16..self.heap.kind(node).basic_size),
                };
                let mut links = Vec::new();
                self.torch.saved_variables(object, fields, &mut links);
                self.follow(&links);
            }
            _ => {}
        }
    }

    fn link_native(&mut self, address: Option<usize>, way: Way) {
        let Some(address) = address else { return };
        if let Some(target) = self.heap.addresses.node_at(address).or_else(|| self.native_node(address)) {
            self.link(target, way.into());
        }
    }

    fn native_node(&mut self, address: usize) -> Option<Node> {
        let index = self.torch.rtti.class_at(&mut self.torch.memory, address)?;
        let family = self.torch.rtti.classes[index].family;
        // A Python tensor and its `TensorImpl` are one node.
        if family == Family::Tensor
            && let Some(node) = self.torch.python_object_of(address, |object| self.heap.addresses.node_at(object))
        {
            return Some(node);
        }
        if !self.tensors.kinds.contains_key(&index) {
            let class = &self.torch.rtti.classes[index];
            let (form, name) = match class.family {
                Family::Tensor => (Form::NativeTensor, "Tensor"),
                Family::Storage => (Form::Storage, "Storage"),
                Family::Node => (Form::AutogradNode, class.name.as_str()),
                _ => return None,
            };
            let kind = self.heap.add_kind(Kind {
                form,
                lineage: vec![format!("torch.{name}")],
                written_in_python: false,
                is_iterator: false,
                basic_size: 0,
            });
            self.tensors.kinds.insert(index, kind);
        }
        let is_met_once = family == Family::Storage && self.torch.has_one_reference(address);
        let node = self.heap.add_node(address, self.tensors.kinds[&index], !is_met_once);
        if family == Family::Storage {
            self.measure_storage(node, address);
        }
        Some(node)
    }

    fn measure_storage(&mut self, node: Node, address: usize) {
        let Some(storage) = self.torch.storage(address) else { return };
        self.heap.own_bytes.add(node, storage.overhead);
        self.anchor(node, address);
        if let Some(device) = storage.device.filter(|_| storage.bytes > 0) {
            self.add_buffer(node, BufferKind::Storage, device, storage.data, storage.bytes);
        }
    }

    pub(super) fn expand_tensor(&mut self, node: Node, address: usize) {
        let tensor = self.torch.tensor(address);
        self.heap.own_bytes.add(node, tensor.overhead);
        self.anchor(node, address);
        self.anchor(node, tensor.autograd.unwrap_or(0));
        self.link_native(tensor.storage, Way::Through);
        self.link_native(tensor.grad, Way::Grad);
        self.link_native(tensor.grad_fn, Way::GradFn);
        self.link_native(tensor.base, Way::Base);
        tensor.parts.into_iter().for_each(|part| self.link_native(Some(part), Way::Through));

        let Some((data, length)) = tensor.storage.and_then(|storage| self.torch.storage_data(storage)) else { return };
        if length >= SMALLEST_VIEWED {
            // A shape that cannot be read must not pass for a small view.
            let bytes = self.torch.element_bytes(address).unwrap_or(length);
            self.heap.views.push(View { node, address: data, bytes });
        }
        if self.describes(length) {
            let shape = self.torch.describe(address).unwrap_or_default();
            self.heap
                .descriptions
                .insert(node, format!("{} {shape}", self.heap.kind(node).name()).trim_end().to_owned());
        }
    }

    fn describes(&self, bytes: u64) -> bool {
        bytes >= ALWAYS_DESCRIBED || self.heap.descriptions.len() < MOST_SMALL_DESCRIBED
    }

    pub(super) fn expand_autograd_node(&mut self, node: Node) {
        let (address, mut links) = (self.heap.addresses.of(node), std::mem::take(&mut self.tensors.links));
        links.clear();
        self.heap.own_bytes.add(node, self.torch.node(address, &mut links));
        self.anchor(node, address);
        self.follow(&links);
        self.tensors.links = links;
    }

    fn follow(&mut self, links: &[Link]) {
        for &link in links {
            match link {
                Link::Next(node) => self.link_native(Some(node), Way::NextNode),
                Link::Saved(tensor) => self.link_native(Some(tensor), Way::Saved),
                Link::MaybePython(address) | Link::MaybeContext(address) => {
                    if let Some(target) = self.heap.addresses.node_at(address) {
                        let is_context = matches!(link, Link::MaybeContext(_))
                            && self.heap.kind(target).form == Form::Python(Shape::AutogradContext);
                        self.link(target, if is_context { Way::Context } else { Way::Saved }.into());
                    }
                }
            }
        }
    }

    pub(super) fn expand_array(&mut self, node: Node, object: Object<'py>, class: &Class) {
        let Some(array) = Array::of(self.py, object, class) else { return };
        array.base.into_iter().for_each(|base| self.refer(node, base, |_| Some(Way::Base.into())));
        array.objects(self.py).for_each(|element| self.refer(node, element, |_| Some(Way::Item.into())));
        if array.owns_data {
            self.add_buffer(node, BufferKind::Array, Device::HOST, array.data, array.bytes);
        }
        self.heap.views.push(View { node, address: array.data, bytes: array.bytes });
        if self.describes(array.bytes) {
            self.heap.descriptions.insert(node, array.describe());
        }
    }

    fn add_buffer(&mut self, node: Node, kind: BufferKind, device: Device, address: usize, length: u64) {
        self.heap.buffers.push(Buffer { node, kind, device, address, length, bytes: length, role: Role::Other });
    }
}

impl Heap {
    /// For after the pause. Leaves the buffers sorted by address, with no two overlapping: a storage that borrows another's memory, as
    /// `torch.from_numpy` makes one, gets an edge to the owner instead of a buffer.
    pub fn settle_buffers(&mut self) {
        self.buffers.sort_unstable_by_key(|buffer| {
            (buffer.address, buffer.kind == BufferKind::Storage, Reverse(buffer.length))
        });
        self.buffers.dedup_by(|buffer, owner| {
            let borrows = buffer.address < owner.address + owner.length as usize;
            if borrows && buffer.kind == BufferKind::Storage {
                self.graph.push_edge(Edge { target: owner.node, label: super::Label::Way(Way::Base).pack() });
                self.graph.give_pending_to(buffer.node);
                self.outside_references[owner.node as usize] -= 1;
            }
            borrows
        });
    }
}
