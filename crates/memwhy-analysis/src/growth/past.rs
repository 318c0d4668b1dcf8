//! How much of a holder was there before memwhy attached, and whether that part came about as the rest did.

use super::tuning::*;
use crate::evidence::{Held, HolderTree};

#[derive(Clone, Copy, Default)]
pub struct Past {
    pub bytes: u64,
    /// It is more of what the holder goes on gaining, so it counts as growth too.
    pub is_alike: bool,
}

impl Past {
    /// `baseline` is the walk that was taken on attaching.
    pub fn of(held: Held, baseline: Option<&HolderTree>) -> Self {
        if !held.tree.look.is_attached {
            return Self::default();
        }
        let then = |held: Held| baseline?.find(held.path(), held.device());
        // Its path may have been another then. Padding and sampling make tracked bytes somewhat fewer than a walk's.
        let tracked = held.origins().map_or(0, |it| it.bytes.saturating_add(share(NOISE_ERRORS, it.error)));
        let bytes = then(held)
            .map_or(0, Held::bytes)
            .min(held.bytes())
            .max(held.bytes().saturating_sub(share(1.0 / MOST, tracked)));
        let gained = held.bytes() - bytes;
        // A store that drops old items as it takes new ones has far more new bytes than it has gained.
        let keeps_all =
            is_most(gained, held.origins().map_or(0, |it| it.bytes.saturating_sub(share(NOISE_ERRORS, it.error))));
        let is_in_step = |now: u64, then: u64| {
            are_within(MOST, [share(now.saturating_sub(then) as f64 / now.max(1) as f64, held.bytes()), gained])
        };
        let has_more_of_the_same = held.descent(MOST, Held::bytes).any(|part| {
            then(part).is_some_and(|then| {
                is_in_step(part.holder.members, then.holder.members)
                    || is_in_step(part.holding.graph_nodes, then.holding.graph_nodes)
            })
        });
        Self { bytes, is_alike: keeps_all && has_more_of_the_same }
    }
}
