//! `torch.compile`'s variants are spread over many holders, none of them the user's.

use memwhy_report::{Finding, Severity};

use super::CAUSE;
use crate::attribution::Suspect;
use crate::evidence::{Held, Observed, majority};
use crate::libraries::compiler;
use crate::rules::holders::{HolderRule, never_wasteful};

pub(super) const RULE: HolderRule =
    HolderRule { applies: |suspect| is_compilers(suspect.main_part()), explain, wasteful: never_wasteful };

fn is_compilers(held: Held) -> bool {
    let is_inside =
        |name: &str| ["torch._dynamo", "torch._inductor", "torch._functorch"].iter().any(|it| name.starts_with(it));
    // A program may also trace with `torch.fx` by itself.
    let has_compiled = || held.tree.roots(held.device()).any(|root| is_inside(root.name()));
    let is_inside = |name: &str| is_inside(name) || name.starts_with("torch.fx.") && has_compiled();
    let chain = held.chain();
    let has_its_objects = is_inside(chain[0].name())
        || chain.iter().any(|it| {
            it.holder.lineage.first().is_some_and(|class| is_inside(class) && !class.ends_with("OptimizedModule"))
        });
    has_its_objects && 2 * held.holding.buffers < held.bytes() && 2 * held.holding.through_graph < held.bytes()
}

fn explain(observed: &Observed, suspect: &Suspect, severity: Severity) -> Finding {
    let is_made = |held: &Held| {
        majority(held.sites().map(|it| (observed.site(it.site).is_some_and(compiler::made), it.bytes))) == Some(true)
    };
    let all: u64 = suspect.named.tree.owners(suspect.named.device()).filter(is_made).map(Held::bytes).sum();
    let mut finding = suspect.finding(observed, &CAUSE, severity, all.max(suspect.largest()));
    (finding.holder, finding.library) = (None, Some(compiler::NAME.to_owned()));
    (finding.members, finding.members_are, finding.counted_at_seconds) = (None, None, None);
    finding.evidence.clear();
    finding.summary += ", in compiled variants";
    (finding.why, finding.fix) = (compiler::WHY.to_owned(), compiler::FIX.to_owned());
    finding
}
