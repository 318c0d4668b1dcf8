//! How far the `for` loops in the user's running functions have got, from the iterators on their stacks.

use std::collections::VecDeque;

use memwhy_graph::Node;
use memwhy_record::{Frame, Position, RunningLoops};

use super::walker::Walker;
use super::{Form, Label, Way};
use crate::layout::cpython::frames::{RunningFrame, StackSlot};
use crate::layout::cpython::{Shape, iterators};

/// Bounds the search from a loop's iterator to the sequence behind it.
const MOST_VISITED: usize = 200;
const MOST_FRAMES: usize = 64;
/// These give one item for each that they take.
const PASSING_ON: [&str; 4] = ["enumerate", "zip", "map", "tuple"];

impl<'py> Walker<'py> {
    /// `on_stack` has each slot, with its node if it is sure to be on the stack still.
    pub(super) fn note_loops(&mut self, frame: RunningFrame<'py>, on_stack: &[(StackSlot, Option<Node>)]) {
        let mut positions = Vec::new();
        for &(StackSlot { address, next_index }, node) in on_stack {
            match node {
                _ if let Some(index) = next_index => positions.push(self.position_in_sequence(address, index)),
                Some(node) if self.heap.kind(node).is_iterator => positions.push(self.position_behind(node)),
                None if iterators::is_live_range_iterator(&mut self.torch.memory, address) => {
                    positions.push(iterators::position(&mut self.torch.memory, address).unwrap_or_default());
                }
                _ => {}
            }
        }
        if !positions.is_empty() && self.heap.loops.len() < MOST_FRAMES {
            let (file, function) = (frame.code().file(), frame.code().name());
            let frame = Some(Frame { file, line: frame.line(), function, own: true, source_checksum: None });
            self.heap.loops.push(RunningLoops { frame, positions });
        }
    }

    fn position_in_sequence(&mut self, sequence: usize, taken: u64) -> Position {
        let length = iterators::length(&mut self.torch.memory, sequence);
        Position { taken, left: length.and_then(|length| length.checked_sub(taken)), iterations: Some(taken) }
    }

    /// Goes through wrappers, such as `enumerate`, tqdm's generator or a DataLoader's iterator, to the nearest
    /// iterator whose end is known.
    fn position_behind(&mut self, start: Node) -> Position {
        let mut iterations = None;
        let (mut waiting, mut seen) = (VecDeque::from([(start, true)]), vec![start]);
        while let Some((node, in_step)) = waiting.pop_front() {
            let (address, memory) = (self.heap.addresses.of(node), &mut self.torch.memory);
            if in_step {
                let counts = self.heap.counts_of(node);
                let batches = counts.iter().find(|count| count.name == "_num_yielded").map(|count| count.value);
                iterations = iterations.or_else(|| iterators::enumerated(memory, address)).or(batches);
            }
            // A sampler's loop over a single permutation says nothing.
            let is_telling = |found: &Position| node == start || found.taken.saturating_add(found.left()) > 1;
            if let Some(found) = iterators::position(memory, address).filter(is_telling) {
                return Position { iterations: iterations.or(found.iterations.filter(|_| in_step)), ..found };
            }
            let kind = self.heap.kind(node);
            // These repeat or cut short what they are given.
            if kind.lineage.first().is_some_and(|class| class.starts_with("itertools.")) {
                continue;
            }
            let in_step = in_step && (PASSING_ON.contains(&kind.name()) || self.is_progress_bar(node));
            let is_zip = kind.name() == "zip" || kind.name() == "map";
            for edge in self.heap.graph.edges(node).iter().take(MOST_VISITED) {
                let next = self.heap.kind(edge.target);
                let is_own_part = edge.label == Label::Way(Way::Dict).pack()
                    || next.form == Form::Python(Shape::Frame) && kind.form == Form::Python(Shape::Generator)
                    || next.form == Form::Python(Shape::Tuple) && is_zip;
                if (next.is_iterator || is_own_part) && seen.len() < MOST_VISITED && !seen.contains(&edge.target) {
                    seen.push(edge.target);
                    waiting.push_back((edge.target, in_step));
                }
            }
        }
        Position { taken: iterations.unwrap_or(0), left: None, iterations }
    }

    /// Whether the node is the generator, or its frame, through which tqdm passes each item on.
    fn is_progress_bar(&self, node: Node) -> bool {
        let targets = |node| self.heap.graph.edges(node).iter().take(MOST_VISITED).map(|edge| edge.target);
        let has_bar = |node| targets(node).any(|target| self.heap.kind(target).derives_from("tqdm.std.tqdm"));
        let is_frame = |node| self.heap.kind(node).form == Form::Python(Shape::Frame);
        matches!(self.heap.kind(node).form, Form::Python(Shape::Generator | Shape::Frame))
            && (has_bar(node) || targets(node).any(|target| is_frame(target) && has_bar(target)))
    }
}
