//! Tells memory that stays from memory that a walk met in passing.

use std::collections::BTreeSet;

use crate::evidence::{Held, HolderTree, Observed};

/// Whether what a look saw was more than a passing moment: another look a second away saw it too, or, after the last
/// look, its sites kept their level for a second.
pub fn lasted(observed: &Observed, held: Held) -> bool {
    let (look, origins) = (held.tree.look, held.holding.origins.as_ref());
    let sites: BTreeSet<u32> = origins.iter().flat_map(|origins| &origins.sites).map(|site| site.site).collect();
    let stayed = observed
        .levels(&sites)
        .any(|(time, lowest, _)| (1.0..3.0 + 0.02 * time).contains(&(time - look.time)) && 2 * lowest >= held.bytes());
    let seen_again = observed.walks().filter(|other| (other.time - look.time).abs() >= 1.0).any(|other| {
        HolderTree::new(other).find(held.path(), held.device()).is_some_and(|then| 2 * then.bytes() >= held.bytes())
    });
    seen_again || stayed && observed.walks().next_back().is_some_and(|last| std::ptr::eq(last, look))
}
