//! Finds each block of the largest run in the smaller ones, and fits its bytes to the size.
//!
//! A block is known by its step, its Python and native stacks, and its turn among those with the same. The native stack
//! keeps a cuDNN workspace that comes and goes with the size from shifting the turns of the tensors around it.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use memwhy_replay::{Event, Luck, Request};

use crate::curve::{Curve, Point};
use crate::sequence::Sequence;

/// With this many steps, what comes after the last is not needed to see a whole one.
const ENOUGH_STEPS: usize = 3;

#[derive(Clone, Copy)]
pub struct Scaled {
    pub bytes: Curve,
    /// For one of a size's worth of blocks that are alive together, such as a batch's items: how many it stands for.
    copies: Curve,
    is_exact: bool,
    /// It was found in another run.
    pub is_matched: bool,
}

impl Scaled {
    pub fn grows(&self) -> bool {
        !self.bytes.is_constant() || !self.copies.is_constant()
    }
}

/// The largest run's sequence, with a curve for each block.
pub struct Scaling<'a> {
    pub sequence: &'a Sequence,
    pub events: &'a [Event],
    pub blocks: Vec<Scaled>,
    /// For each block, whether nothing happens between its allocation and its free.
    is_fleeting: Vec<bool>,
}

/// The blocks of one stack in one step.
#[derive(Default)]
struct Group {
    blocks: Vec<usize>,
    alive: u32,
    most_alive: u32,
}

fn groups(sequence: &Sequence, step: Range<usize>) -> FxHashMap<u64, Group> {
    let mut groups: FxHashMap<u64, Group> = FxHashMap::default();
    for &event in &sequence.events[step] {
        match event {
            Event::Allocate(block) => {
                let group = groups.entry(sequence.blocks[block].stack).or_default();
                group.blocks.push(block);
                group.alive += 1;
                group.most_alive = group.most_alive.max(group.alive);
            }
            Event::Free(block) => {
                let group = groups.get_mut(&sequence.blocks[block].stack).filter(|group| group.blocks[0] <= block);
                group.into_iter().for_each(|group| group.alive -= 1);
            }
            Event::EmptyCache => {}
        }
    }
    groups
}

/// A run's size, its sequence, and its blocks of the stack and step in question.
type Found<'a> = (f64, &'a Sequence, &'a Group);

impl<'a> Scaling<'a> {
    /// `runs` are in order of size, and there is at least one.
    pub fn fit(runs: &[(f64, &'a Sequence)]) -> Self {
        let (size, sequence) = runs[runs.len() - 1];
        // The end of a run that the others did not reach is an evaluation or a save, whose sizes are not known.
        let have_tails = runs.iter().all(|(_, run)| run.tail.is_some());
        let tail = sequence.tail.clone().filter(|_| have_tails || sequence.steps.len() < ENOUGH_STEPS);
        let events = &sequence.events[..tail.as_ref().or(sequence.steps.last()).map_or(0, |last| last.end)];

        let mut scaled: Vec<Option<Scaled>> = vec![None; sequence.blocks.len()];
        for number in (0..sequence.steps.len()).map(Some).chain(tail.map(|_| None)) {
            let step_in = |run: &Sequence| match number {
                Some(number) => run.steps.get(number).or(run.steps.last()).cloned(),
                None => run.tail.clone().or(run.steps.last().cloned()),
            };
            let all: Vec<_> = runs.iter().map(|(_, run)| groups(run, step_in(run).unwrap_or_default())).collect();
            for stack in all[all.len() - 1].keys() {
                let found =
                    runs.iter().zip(&all).filter_map(|(&(size, run), groups)| Some((size, run, groups.get(stack)?)));
                fit_group(&found.collect::<Vec<Found>>(), &mut scaled);
            }
        }

        let mut is_fleeting = vec![false; scaled.len()];
        for pair in events.windows(2) {
            if let [Event::Allocate(block), Event::Free(freed)] = *pair {
                is_fleeting[block] = block == freed;
            }
        }
        Self { sequence, events, blocks: with_unmatched(sequence, size, &scaled), is_fleeting }
    }

    pub fn requests(&self, size: f64) -> Vec<Request> {
        /// More than any machine has, and small enough to add up.
        const LARGEST: f64 = (1u64 << 46) as f64;
        let request = |(block, is_fleeting): (&Scaled, &bool)| Request {
            bytes: (block.bytes.at(size) * block.copies.at(size).max(0.0)).clamp(0.0, LARGEST).round() as u64,
            is_optional: *is_fleeting && !block.is_exact,
        };
        self.blocks.iter().zip(&self.is_fleeting).map(request).collect()
    }

    /// The blocks that are alive at the peak, with their bytes.
    pub fn alive_at_peak(&self, size: u64) -> impl Iterator<Item = (usize, u64)> + use<> {
        let requests = self.requests(size as f64);
        let peak_at = memwhy_replay::replay(self.events, &requests, None, u64::MAX, Luck::Bad).peak_at;
        let mut is_alive = vec![false; requests.len()];
        for event in self.events.iter().take(peak_at + 1) {
            match *event {
                Event::Allocate(block) => is_alive[block] = true,
                Event::Free(block) => is_alive[block] = false,
                Event::EmptyCache => {}
            }
        }
        requests.into_iter().map(|request| request.bytes).enumerate().filter(move |&(block, _)| is_alive[block])
    }
}

/// The last of `found` is the largest run's.
fn fit_group(found: &[Found], scaled: &mut [Option<Scaled>]) {
    let [.., (_, before, earlier), (size, sequence, group)] = *found else { return };
    let alike: Vec<&Found> = found.iter().filter(|(.., other)| other.blocks.len() == group.blocks.len()).collect();
    if alike.len() > 1 {
        for (turn, &block) in group.blocks.iter().enumerate() {
            let point = |&&(size, run, group): &&Found| (size, run.blocks[group.blocks[turn]].requested as f64);
            let (bytes, is_exact) = Curve::fit(&alike.iter().map(point).collect::<Vec<Point>>());
            scaled[block] = Some(Scaled { bytes, copies: Curve::constant(1.0), is_exact, is_matched: true });
        }
        return;
    }
    // Their number depends on the size, as a loop's over items or chunks does.
    let relative = |measure: &dyn Fn(&Found) -> f64| {
        let curve = Curve::fit(&found.iter().map(|run| (run.0, measure(run).max(1.0))).collect::<Vec<Point>>()).0;
        curve.times(1.0 / curve.at(size))
    };
    let copies = relative(&|(.., group)| group.most_alive.into());
    let largest =
        |(_, run, group): &Found| group.blocks.iter().map(|&it| run.blocks[it].requested).max().unwrap_or(0) as f64;
    let earlier_sizes: FxHashSet<u64> = earlier.blocks.iter().map(|&it| before.blocks[it].requested).collect();
    let growth = relative(&largest);
    for &block in &group.blocks {
        let requested = sequence.blocks[block].requested;
        let is_constant = growth.is_constant() || earlier_sizes.contains(&requested);
        let bytes = if is_constant { Curve::constant(requested as f64) } else { growth.times(requested as f64) };
        scaled[block] = Some(Scaled { bytes, copies, is_exact: false, is_matched: is_constant });
    }
}

/// A block from a kernel that only the largest run uses grows like most others of its bytes, or else like a batch.
fn with_unmatched(sequence: &Sequence, size: f64, scaled: &[Option<Scaled>]) -> Vec<Scaled> {
    let mut alike: FxHashMap<u64, [(u32, Option<Curve>); 2]> = FxHashMap::default();
    for (block, known) in sequence.blocks.iter().zip(scaled) {
        if let Some(known) = known.filter(|known| known.is_matched) {
            let (count, curve) = &mut alike.entry(block.requested).or_default()[usize::from(known.grows())];
            (*count, *curve) = (*count + 1, Some(known.bytes));
        }
    }
    let guess = |requested: u64| {
        let commonest = alike.get(&requested).and_then(|kinds| kinds.iter().max_by_key(|(count, _)| count)?.1);
        let bytes = commonest.unwrap_or(Curve::proportional((size, requested as f64)));
        Scaled { bytes, copies: Curve::constant(1.0), is_exact: false, is_matched: false }
    };
    sequence.blocks.iter().zip(scaled).map(|(block, known)| known.unwrap_or_else(|| guess(block.requested))).collect()
}
