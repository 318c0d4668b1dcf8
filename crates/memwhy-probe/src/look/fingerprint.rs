//! Tells cheaply whether another walk would find what the last one did.

use memwhy_graph::{Edge, Node};
use memwhy_system::process;
use rustc_hash::FxHashSet;

use super::blocks::Blocks;
use super::heap::{Form, Heap, Label, Way};
use crate::layout::cpython::Shape;
use crate::platform::checked::Checked;
use crate::platform::own_heap;
use crate::tracking::{TRACKER, Tracker};

/// The sum of the changes in the sites' live bytes that counts as none: one sample of small blocks. A loop that was
/// running may have ended since, which matters if it took anything.
const UNCHANGED_BYTES: u64 = 2 << 20;
const UNCHANGED_BYTES_IN_LOOP: u64 = 128 << 10;
const UNCHANGED_RESIDENT_BYTES: u64 = 8 << 20;
const MOST_VARIABLES: usize = 2000;

#[derive(prost::Message)]
pub struct Fingerprint {
    #[prost(uint64, repeated, tag = "1")]
    live_by_site: Vec<u64>,
    #[prost(uint64, tag = "2")]
    unchanged_bytes: u64,
    #[prost(uint64, tag = "3")]
    in_segments: u64,
    /// Of the objects in the user's variables. A `del` changes them even where it frees nothing.
    #[prost(message, repeated, tag = "4")]
    variables: Vec<Header>,
    #[prost(uint64, tag = "5")]
    anonymous: u64,
}

#[derive(PartialEq, prost::Message)]
struct Header {
    #[prost(uint64, tag = "1")]
    object: u64,
    #[prost(uint64, optional, tag = "2")]
    references: Option<u64>,
    #[prost(uint64, optional, tag = "3")]
    class: Option<u64>,
}

fn header(memory: &mut Checked, object: usize) -> Header {
    let [references, class] = [0, 8].map(|offset| memory.field(object, offset).map(|word| word as u64));
    Header { object: object as u64, references, class }
}

fn in_segments(tracker: &mut Tracker) -> u64 {
    tracker.cuda.segments.values().filter(|segment| !segment.is_asleep).map(|segment| segment.size).sum()
}

impl Fingerprint {
    /// During the pause. `anonymous` is from before the walk took any memory.
    pub(super) fn take(heap: &Heap, blocks: &Blocks, anonymous: u64) -> Self {
        let values = heap.roots.iter().filter(|root| root.own).flat_map(|root| heap.graph.edges(root.node));
        // What a frame has on its stack, such as the function that it is calling, will lose that reference by itself.
        let is_passing = |edge: &&Edge| edge.label == Label::Way(Way::Temporary).pack();
        let passing: FxHashSet<Node> = values.clone().filter(is_passing).map(|edge| edge.target).collect();
        let is_data = |node: &Node| match heap.kind(*node).form {
            Form::Python(Shape::Type | Shape::Module | Shape::Function) => false,
            form => matches!(form, Form::Python(_)) && !passing.contains(node),
        };
        let (addresses, mut memory) = (values.map(|edge| edge.target).filter(is_data), Checked::for_a_few_reads());
        let variables = addresses.take(MOST_VARIABLES).map(|node| heap.addresses.of(node));
        Self {
            live_by_site: blocks.sites.iter().map(|site| site.live).collect(),
            unchanged_bytes: if heap.loops.is_empty() { UNCHANGED_BYTES } else { UNCHANGED_BYTES_IN_LOOP },
            in_segments: TRACKER.with(in_segments).unwrap_or(0),
            variables: variables.map(|object| header(&mut memory, object)).collect(),
            anonymous,
        }
    }

    pub fn still_matches(&self) -> bool {
        let blocks_match = TRACKER.with(|tracker| {
            let then = self.live_by_site.iter().chain(std::iter::repeat(&0));
            let changes = tracker.site_gauges.iter().zip(then).map(|(gauge, &then)| gauge.live.abs_diff(then));
            changes.sum::<u64>() <= self.unchanged_bytes && in_segments(tracker) == self.in_segments
        });
        if blocks_match != Some(true) || programs_anonymous().abs_diff(self.anonymous) > UNCHANGED_RESIDENT_BYTES {
            return false;
        }
        let mut memory = Checked::for_a_few_reads();
        self.variables.iter().all(|then| header(&mut memory, then.object as usize) == *then)
    }
}

pub(super) fn programs_anonymous() -> u64 {
    process::own_memory().anonymous.saturating_sub(own_heap::mapped_bytes())
}
