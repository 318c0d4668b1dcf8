//! What the whole forward pass would have kept, from the part of it that ran.
//!
//! A module that has not run is taken to keep what its peers did: the layers before it. Where no peer has finished, it
//! goes by as much as the running one has got to.

use std::cell::OnceCell;

use rustc_hash::FxHashSet;

use super::forest::Forest;

pub struct Extrapolation<'a> {
    forest: &'a Forest<'a>,
    /// The refused request, which the innermost running module would have kept too.
    request: f64,
    /// The modules that the layers are in.
    stages: FxHashSet<usize>,
    /// Each layer that has not run asks about the one that is running.
    known: Vec<OnceCell<f64>>,
}

impl<'a> Extrapolation<'a> {
    pub fn new(forest: &'a Forest<'a>, request: f64) -> Self {
        Self {
            forest,
            known: vec![OnceCell::new(); forest.modules.len()],
            request,
            stages: forest.blocks().iter().flat_map(|&block| forest.ancestors(block)).collect(),
        }
    }

    /// Those of its peers that have run to their end. A later one may still have something from the step before.
    pub fn finished<'p>(&self, peers: &'p [usize]) -> &'p [usize] {
        let running = peers.iter().position(|&peer| self.forest.is_running[peer]);
        let after_last = || peers.iter().rposition(|&peer| self.forest.kept[peer] > 0.0).map_or(0, |last| last + 1);
        &peers[..running.unwrap_or_else(after_last)]
    }

    pub fn of(&self, module: usize) -> f64 {
        self.known[module].get().copied().unwrap_or_else(|| {
            let bytes = self.work_out(module);
            *self.known[module].get_or_init(|| bytes)
        })
    }

    fn work_out(&self, module: usize) -> f64 {
        let (forest, peers) = (self.forest, self.forest.peers(module));
        let finished = self.finished(peers);
        let running_peer = peers.get(finished.len()).filter(|&&peer| peer != module && forest.is_running[peer]);
        // Stages differ in how many layers they have, so each is the sum of its own.
        let is_stage = self.stages.contains(&module);
        match running_peer {
            _ if finished.binary_search(&module).is_ok() => forest.kept[module],
            _ if !finished.is_empty() && !is_stage => self.like(module, finished),
            Some(&peer) if !is_stage => self.scaled(self.of(peer), peer, module),
            _ => {
                let children = &forest.children[module];
                let is_innermost = forest.is_running[module] && !children.iter().any(|&child| forest.is_running[child]);
                let own = forest.modules[module].kept_bytes as f64 + if is_innermost { self.request } else { 0.0 };
                own + children.iter().map(|&child| self.of(child)).sum::<f64>()
            }
        }
    }

    /// The median of the latest few, since the first has the workspaces and the last its output.
    fn like(&self, module: usize, finished: &[usize]) -> f64 {
        const LATEST: usize = 5;
        let latest = finished.iter().rev().take(LATEST);
        let mut kept: Vec<f64> = latest.map(|&peer| self.scaled(self.forest.kept[peer], peer, module)).collect();
        kept.sort_by(f64::total_cmp);
        kept[(kept.len() - 1) / 2]
    }

    /// A later stage with four times the weights has twice the channels on a quarter of the pixels, and one with a
    /// quarter of them has half the width. Either keeps half as much.
    fn scaled(&self, kept: f64, peer: usize, module: usize) -> f64 {
        let [a, b] = [peer, module].map(|index| self.forest.parameters[index].max(1.0));
        kept * (a / b).min(b / a).sqrt()
    }
}
