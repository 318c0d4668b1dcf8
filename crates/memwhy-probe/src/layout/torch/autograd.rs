//! Autograd nodes, and the tensors that they have saved.

use super::Torch;
use crate::layout::glibc;
use crate::layout::rtti::Family;

/// A node's own fields begin no sooner than this far after its edges.
const EDGES_TO_OWN_FIELDS: usize = 352;
pub const LARGEST_SAVED_VARIABLE: usize = 104;
const LARGEST_NODE: usize = 4096;

/// What an autograd node or a custom function's context refers to.
#[derive(Clone, Copy)]
pub enum Link {
    Next(usize),
    Saved(usize),
    /// A word that may be the address of a Python object: a hook or a packed value.
    MaybePython(usize),
    /// A word that may be the address of a custom function's `ctx`.
    MaybeContext(usize),
}

/// Nodes were held by `shared_ptr` and later by `intrusive_ptr`, which moves everything after one.
#[derive(Clone, Copy)]
pub(super) struct NodeLayout {
    edges: usize,
    edge_size: usize,
}

/// Those of torch 2.11 and 2.16 first, then their neighbours.
const NODE_LAYOUTS: [NodeLayout; 6] = {
    const fn at(edges: usize, edge_size: usize) -> NodeLayout {
        NodeLayout { edges, edge_size }
    }
    [at(96, 24), at(88, 16), at(88, 24), at(104, 24), at(80, 16), at(96, 16)]
};

impl NodeLayout {
    /// The sizes that a `SavedVariable` may have, each with the offset of its flags. That of torch 2.4 has a version
    /// counter too; it is tried second.
    fn saved_variables(self) -> &'static [(usize, usize)] {
        if self.edge_size == 24 { &[(LARGEST_SAVED_VARIABLE, 48), (112, 56)] } else { &[(80, 40)] }
    }
}

impl Torch {
    /// The elements of the `std::vector` at `base + offset`, if it looks like one of `element_size` bytes each.
    fn vector(
        &mut self,
        base: usize,
        offset: usize,
        element_size: usize,
    ) -> Option<std::iter::StepBy<std::ops::Range<usize>>> {
        let begin = self.memory.field(base, offset).filter(|&begin| begin > 1 << 16 && begin.is_multiple_of(8))?;
        let (end, room) = (self.memory.field(base, offset + 8)?, self.memory.field(base, offset + 16)?);
        let whole = |end: usize| (end - begin).is_multiple_of(element_size);
        (begin < end && end <= room && room - begin < 1 << 28 && whole(end) && whole(room))
            .then(|| (begin..end).step_by(element_size))
    }

    fn learn_nodes(&mut self, node: usize) -> Option<NodeLayout> {
        NODE_LAYOUTS.into_iter().find_map(|NodeLayout { edges, edge_size }| {
            let mut any = false;
            for edge in self.vector(node, edges, edge_size)? {
                let present = self.memory.word(edge)? != 0;
                any |= present;
                if present {
                    self.pointer(edge, 0, Family::Node)?;
                }
            }
            // A node that an `intrusive_ptr` holds has its counts where the other kind has a pointer to itself.
            let shared = self.memory.field(node, 8)? == node;
            (any && shared == (edge_size == 24)).then_some(NodeLayout { edges, edge_size })
        })
    }

    /// Gives a node's links, and returns the bytes that it takes.
    pub fn node(&mut self, node: usize, links: &mut Vec<Link>) -> u64 {
        if self.nodes.is_none() {
            self.nodes = self.learn_nodes(node);
        }
        let Some(layout) = self.nodes else { return 512 };
        let mut bytes = 0;
        for edge in self.vector(node, layout.edges, layout.edge_size).into_iter().flatten() {
            bytes += layout.edge_size;
            links.extend(self.pointer(edge, 0, Family::Node).map(Link::Next));
        }
        for offset in (layout.edges + 24..layout.edges + 176).step_by(8) {
            for hook in self.vector(node, offset, 8).into_iter().flatten().take(64) {
                let Some(hook) = self.pointer(hook, 0, Family::PythonHolder) else { break };
                links.extend(self.memory.field(hook, 8).map(Link::MaybePython));
            }
        }
        let first = layout.edges + EDGES_TO_OWN_FIELDS;
        let size = self.node_size(node, first);
        let own_fields = (first..size).step_by(8);
        match self.class_name(node) {
            "AccumulateGrad" => {
                links.extend(own_fields.clone().find_map(|at| self.pointer(node, at, Family::Tensor)).map(Link::Saved))
            }
            "CopySlices" => {
                links.extend(own_fields.rev().find_map(|at| self.pointer(node, at, Family::Node)).map(Link::Next))
            }
            "PyNode" => {
                let context = if layout.edge_size == 24 {
                    (first..size).step_by(8)
                } else {
                    (layout.edges + 24..layout.edges + 32).step_by(8)
                };
                let points_back = |this: &mut Self, context: usize| {
                    (16..400).step_by(8).any(|at| this.memory.field(context, at) == Some(node))
                };
                let context = context.filter_map(|at| self.memory.field(node, at)).collect::<Vec<_>>();
                links.extend(context.into_iter().filter(|&context| points_back(self, context)).map(Link::MaybeContext));
            }
            _ => self.saved_variables(node, first..size, links),
        }
        (size + bytes.next_multiple_of(16) + 24) as u64
    }

    /// From glibc's header, or else up to where the next node seems to begin.
    fn node_size(&mut self, node: usize, least: usize) -> usize {
        // `make_shared` puts its counts before the object.
        let from_header = [0, 16].into_iter().find_map(|before| {
            glibc::chunk_size(&mut self.memory, node - before)
                .map(|size| size - 8 - before)
                .filter(|size| (least..LARGEST_NODE).contains(size))
        });
        let next_node = || {
            (least.next_multiple_of(16)..1024)
                .step_by(16)
                .find(|&at| self.rtti.family_at(&mut self.memory, node + at) == Some(Family::Node))
        };
        from_header.or_else(next_node).unwrap_or(640)
    }

    /// Finds the saved tensors among an object's fields, alone or in vectors.
    pub fn saved_variables(&mut self, object: usize, fields: std::ops::Range<usize>, links: &mut Vec<Link>) {
        match self.nodes {
            Some(layout) => self.saved_variables_as(layout, object, fields, links),
            // A context can be met before any node has shown its layout; the pattern matches only the right one.
            None => NODE_LAYOUTS[..2]
                .iter()
                .for_each(|&layout| self.saved_variables_as(layout, object, fields.clone(), links)),
        }
    }

    fn saved_variables_as(
        &mut self,
        layout: NodeLayout,
        object: usize,
        fields: std::ops::Range<usize>,
        links: &mut Vec<Link>,
    ) {
        let mut offset = fields.start;
        while offset + 24 <= fields.end {
            let mut fitting = layout.saved_variables().iter().filter(|(size, _)| offset + size <= fields.end + 8);
            if let Some((size, _)) =
                fitting.find(|&&(_, flags)| self.saved_variable(object + offset, flags, layout, links))
            {
                offset += size;
                continue;
            }
            for &(size, flags) in layout.saved_variables() {
                let elements = self.vector(object, offset, size).into_iter().flatten();
                if elements.take_while(|&element| self.saved_variable(element, flags, layout, links)).count() > 0 {
                    break;
                }
            }
            offset += 8;
        }
    }

    /// Padding holds stale pointers to live tensors, so the whole pattern of a `SavedVariable` has to match.
    fn saved_variable(&mut self, at: usize, flags: usize, layout: NodeLayout, links: &mut Vec<Link>) -> bool {
        // Where the longer kind has its flags, the shorter has a pointer that is mostly null.
        let is_marked = |word: usize| flags < 56 || word & 0xff_ffff_ffff != 0;
        let five_booleans =
            self.memory.field(at, flags).is_some_and(|word| word & 0xfe_fefe_fefe == 0 && is_marked(word));
        let no_forward_grad = self.memory.field(at, 8) == Some(0) && self.memory.field(at, 16) == Some(0);
        if !(five_booleans && no_forward_grad && self.holds_tensor_or_none(at, 0)) {
            return false;
        }
        let hooks = self.pointer(at, flags + 8, Family::PythonHolder);
        if hooks.is_none() && self.memory.field(at, flags + 8) != Some(0) {
            return false;
        }
        links.extend(self.pointer(at, 0, Family::Tensor).map(Link::Saved));
        // The pack hook, the unpack hook and the packed value: bare pointers at first, later each in an `optional`.
        let places = if layout.edge_size == 24 { [8, 16, 24] } else { [8, 32, 56] };
        links.extend(
            hooks
                .into_iter()
                .flat_map(|hooks| places.map(|place| self.memory.field(hooks, place)))
                .flatten()
                .map(Link::MaybePython),
        );
        true
    }
}
