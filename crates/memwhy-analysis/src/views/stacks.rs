//! Live memory as stacks for a flame graph: by the calls that allocated it, and by the paths that hold it.

use memwhy_record::{Device, Frame, Recording, SiteKind};

use crate::Thresholds;
use crate::evidence::{Held, HolderTree, Observed, Run};

#[derive(Clone, Copy, PartialEq)]
pub enum StackKind {
    Lines,
    Holders,
}

pub struct Stack {
    pub kind: StackKind,
    pub pid: u32,
    pub device: Device,
    /// Innermost first. A holder's are the steps of its path, and have no file.
    pub frames: Vec<Frame>,
    pub bytes: u64,
}

/// At each process's last walk, or else its last tick.
pub fn of(recording: &Recording, pid: Option<u32>) -> Vec<Stack> {
    let run = Run::new(recording, Thresholds::default());
    run.processes().filter(|it| pid.is_none_or(|pid| pid == it.process.pid)).flat_map(|it| of_process(&it)).collect()
}

fn named(name: &str) -> Frame {
    Frame { function: name.to_owned(), ..Frame::default() }
}

fn of_process(observed: &Observed) -> Vec<Stack> {
    let (pid, walk) =
        (observed.process.pid, observed.last_look().filter(|look| look.objects > 0).or(observed.walks().next_back()));
    let tick = walk.and_then(|look| observed.tick_at(look.time)).or(observed.process.ticks.last());
    let from_tick = tick.iter().flat_map(|tick| &tick.sites).map(|level| (level.of, level.lowest));
    let from_walk = walk.iter().flat_map(|look| &look.site_bytes).map(|site| (site.site, site.bytes));
    let by_site: std::collections::BTreeMap<u32, u64> = from_tick.chain(from_walk).collect();
    let by_line = by_site.into_iter().filter_map(|(site, bytes)| {
        let site = observed.site(site).filter(|site| site.kind() != SiteKind::Mapping)?;
        let frames = if site.frames.is_empty() { vec![named(site.library_name())] } else { site.frames.clone() };
        Some(Stack { kind: StackKind::Lines, pid, device: Device(site.device), frames, bytes })
    });
    let mut stacks: Vec<Stack> = by_line.collect();
    if let Some(tree) = walk.map(HolderTree::new) {
        let mut holders: Vec<Held> = tree.devices().into_iter().flat_map(|device| tree.roots(device)).collect();
        while let Some(held) = holders.pop() {
            holders.extend(held.children());
            let bytes = held.children().fold(held.bytes(), |own, child| own.saturating_sub(child.bytes()));
            let frames = held.ancestry().filter(|it| !it.path().is_empty()).map(|it| named(it.path())).collect();
            stacks.push(Stack { kind: StackKind::Holders, pid, device: held.device(), frames, bytes });
        }
    }
    stacks.retain(|stack| stack.bytes > 0 && !stack.frames.is_empty());
    stacks
}
