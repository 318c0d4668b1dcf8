//! When each block of one device lived, from a snapshot's end state and its trace.
//!
//! The trace is a ring, so it may have frees with no allocation; and its clock is the count of events, since a first
//! step can take longer than all the others together.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::pickle::Value;

const GRANULE: u64 = 512;
/// Requests up to this size come from the small pool. In the large one, a smaller remainder is not split off.
const SMALL: u64 = 1 << 20;

pub struct Lifetime {
    pub address: u64,
    pub size: u64,
    pub site: u32,
    /// Zero for a block from before the trace.
    pub born: usize,
    pub freed: Option<usize>,
}

/// A live block of the end state.
pub struct Survivor {
    pub size: u64,
    pub site: u32,
}

pub struct History {
    pub blocks: Vec<Lifetime>,
    pub events: usize,
    /// For each event, the block that it began or ended.
    subjects: Vec<u32>,
    /// The last refused request: when, its size, its site.
    pub refusal: Option<(usize, u64, u32)>,
}

impl History {
    /// Each beginning and end of a block in order: its event, whether it is a beginning, and the block.
    pub fn changes(&self) -> impl Iterator<Item = (usize, bool, &Lifetime)> {
        let before = self.blocks.iter().filter(|block| block.born == 0).map(|block| (0, true, block));
        let traced = (1..).zip(&self.subjects).map(|(event, &index)| {
            let block = &self.blocks[index as usize];
            (event, block.born == event, block)
        });
        let last = self.events + 1;
        before.chain(traced).chain(
            self.blocks.iter().filter(move |block| block.freed == Some(last)).map(move |block| (last, false, block)),
        )
    }
}

/// `segment_ends` has where each segment of the end state ends, by its start.
pub fn replay<'a>(
    trace: Value<'a>,
    mut survivors: BTreeMap<u64, Survivor>,
    mut segment_ends: BTreeMap<u64, u64>,
    site_of: &mut impl FnMut(Value<'a>) -> u32,
) -> History {
    let mut history = History { blocks: Vec::new(), events: 0, subjects: Vec::new(), refusal: None };
    let mut live: FxHashMap<u64, usize> = FxHashMap::default();
    let [action, addr, size, frames] = ["action", "addr", "size", "frames"].map(|key| trace.key(key));
    // Blocks that have been freed and wait for a stream still take their place.
    let mut occupied: BTreeMap<u64, u64> = BTreeMap::new();
    for event in trace.items() {
        let (address, requested) = (event.at(addr).number().unwrap_or(0), event.at(size).number().unwrap_or(0));
        let rounded = requested.max(1).next_multiple_of(GRANULE);
        match event.at(action).text() {
            "segment_alloc" => _ = segment_ends.insert(address, address + requested),
            "alloc" => {
                // The trace has the size asked for; PyTorch counts the block, which takes in a small remainder.
                let segment = (rounded > SMALL).then(|| segment_ends.range(..=address).next_back()).flatten();
                let segment_end = segment.map(|(_, &end)| end).filter(|&end| end > address);
                let room = segment_end
                    .map(|end| occupied.range(address + 1..).next().map_or(end, |(&next, _)| next.min(end)) - address);
                let size = room.filter(|room| (rounded..=rounded + SMALL).contains(room)).unwrap_or(rounded);
                history.events += 1;
                occupied.insert(address, size);
                history.subjects.push(history.blocks.len() as u32);
                live.insert(address, history.blocks.len());
                history.blocks.push(Lifetime {
                    address,
                    size,
                    site: site_of(event.at(frames)),
                    born: history.events,
                    freed: None,
                });
            }
            "free_requested" | "free" => {
                history.events += 1;
                let index = live.remove(&address);
                history.subjects.push(index.unwrap_or(history.blocks.len()) as u32);
                match index {
                    Some(index) => history.blocks[index].freed = Some(history.events),
                    None => history.blocks.push(Lifetime {
                        address,
                        size: rounded,
                        site: site_of(event.at(frames)),
                        born: 0,
                        freed: Some(history.events),
                    }),
                }
            }
            "free_completed" => _ = occupied.remove(&address),
            "oom" => history.refusal = Some((history.events, requested, site_of(event.at(frames)))),
            _ => {}
        }
    }
    for (address, index) in live {
        match survivors.remove(&address) {
            Some(survivor) => history.blocks[index].size = survivor.size,
            // Recording stopped before the snapshot was taken.
            None => history.blocks[index].freed = Some(history.events + 1),
        }
    }
    let older = survivors.into_iter().map(|(address, Survivor { size, site })| Lifetime {
        address,
        size,
        site,
        born: 0,
        freed: None,
    });
    history.blocks.extend(older);
    history
}
