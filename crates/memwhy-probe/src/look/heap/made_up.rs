//! Builds a heap by hand, for tests of what is done with one.

use memwhy_graph::{Edge, Node};

use super::{Form, Heap, Kind, Label, Root, Way};
use crate::layout::cpython::Shape;

impl Heap {
    /// An instance of a class of the user's, with this many bytes.
    pub fn object(&mut self, class: &str, bytes: u64) -> Node {
        let (form, lineage) = (Form::Python(Shape::Plain), vec![class.to_owned()]);
        let kind = self.add_kind(Kind { form, lineage, written_in_python: true, is_iterator: false, basic_size: 0 });
        let node = self.add_node(0, kind, false);
        self.own_bytes.add(node, bytes);
        node
    }

    /// A module's globals. The main module has no name.
    pub fn module(&mut self, name: &str, own: bool) -> Node {
        let node = self.object("dict", 0);
        self.roots.push(Root { node, name: name.to_owned(), is_frame: false, own, depth: 0, within_forward: false });
        node
    }

    /// All of a node's edges: attributes by name, and `*` for an item.
    pub fn refers(&mut self, node: Node, edges: &[(&str, Node)]) {
        for &(name, target) in edges {
            let label = if name == "*" { Way::Item.into() } else { Label::Attribute(self.labels.intern(name)) };
            self.graph.push_edge(Edge { target, label: label.pack() });
        }
        self.graph.give_pending_to(node);
    }
}
