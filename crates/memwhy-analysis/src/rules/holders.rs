//! Gives each holder that grows or wastes memory to the most specific rule that applies.

use std::collections::BTreeSet;

use memwhy_record::StepKind;
use memwhy_report::{Cause, Finding, Settled, Severity};

use super::{Detector, RULES, growing_holder};
use crate::attribution::{Found, Search, Suspect, Verdict};
use crate::evidence::{Held, HolderTree, Observed};
use crate::growth::{self, Trend};

/// Older walks are consulted for what later ones no longer show, such as the locals of a function that has returned.
const MOST_WALKS: usize = 8;

/// A cause that is a way of being held.
pub(super) struct HolderRule {
    pub applies: fn(&Suspect) -> bool,
    pub explain: fn(&Observed, &Suspect, Severity) -> Finding,
    /// For memory that is a problem even if it does not grow: the holder to name below an owner, if there is one.
    pub wasteful: for<'a> fn(&Observed, Held<'a>) -> Option<Held<'a>>,
}

pub(super) fn never_wasteful<'a>(_: &Observed, _: Held<'a>) -> Option<Held<'a>> {
    None
}

fn holder_rules() -> impl Iterator<Item = (&'static Cause, &'static HolderRule)> {
    RULES.iter().flat_map(|rule| {
        let of_holders = |detector: &'static Detector| {
            if let Detector::Holder(it) = detector { Some((rule.cause, it)) } else { None }
        };
        rule.detectors.iter().filter_map(of_holders)
    })
}

pub(super) fn rule_for(suspect: &Suspect) -> (&'static Cause, &'static HolderRule) {
    holder_rules().find(|(_, rule)| (rule.applies)(suspect)).expect("growing-holder applies to any holder")
}

/// A finding on a holder that keeps its memory in some special way, whether or not that grows.
pub fn explain_if_special(observed: &Observed, suspect: &Suspect) -> Option<Finding> {
    let (cause, rule) = rule_for(suspect);
    (*cause != growing_holder::CAUSE).then(|| (rule.explain)(observed, suspect, Severity::Note))
}

pub(super) fn judge(observed: &Observed, verdict: &mut Verdict) {
    let trees: Vec<HolderTree> = observed.walks().map(HolderTree::new).collect();
    for count in (1..=trees.len()).rev().take(MOST_WALKS) {
        for device in trees[count - 1].devices() {
            judge_holders(observed, &Search::new(observed, &trees[..count], device), verdict);
        }
    }
}

fn judge_holders(observed: &Observed, search: &Search, verdict: &mut Verdict) {
    let growing = search.growing(|a, b| rule_for(a).0 != rule_for(b).0);
    let (excused, growing): (Vec<_>, Vec<_>) = growing.into_iter().partition(|suspect| search.is_excused(suspect));
    verdict.excused = excused.iter().map(Suspect::grown).fold(verdict.excused, u64::max);
    // A step's temporaries and gradients seem to grow along with a leak that is fed by the same line.
    let keeping = growing.iter().filter(|suspect| !suspect.is_replaced());
    let leaking: BTreeSet<u32> = keeping.filter_map(Suspect::main_site).chain(verdict.sites.iter().copied()).collect();
    let is_bystander =
        |suspect: &Suspect| suspect.is_replaced() && suspect.main_site().is_some_and(|site| leaking.contains(&site));
    let mut found: Vec<(Suspect, &HolderRule, Severity)> = Vec::new();
    for suspect in growing.into_iter().filter(|suspect| !is_bystander(suspect)) {
        let (rule, severity) =
            (rule_for(&suspect).1, growth::severity(observed, suspect.named.device(), suspect.grown()));
        let severity = severity.map(|severity| growing_holder::soften(observed, &suspect, severity));
        found.extend(severity.map(|severity| (suspect, rule, severity)));
    }
    for owner in search.owners() {
        for (held, rule) in holder_rules().filter_map(|(_, rule)| Some(((rule.wasteful)(observed, owner)?, rule))) {
            let same_owner = |(suspect, earlier, _): &&mut (Suspect, &HolderRule, Severity)| {
                std::ptr::eq(*earlier, rule) && suspect.named.ancestry().any(|above| above.index == owner.index)
            };
            match found.iter_mut().find(same_owner) {
                Some((_, _, severity)) => *severity = Severity::Problem,
                None => found.push((search.single(held), rule, Severity::Problem)),
            }
        }
    }
    found.retain(|(suspect, ..)| !verdict.accounts_for(observed, suspect));
    for (suspect, rule, severity) in found {
        verdict.add(
            observed,
            Found { finding: (rule.explain)(observed, &suspect, severity), sites: suspect.sites().collect() },
        );
    }

    for owner in search.owners().filter(|owner| {
        owner.root().is_namespace() && owner.via() == StepKind::Attribute && !observed.run.recording.is_snapshot
    }) {
        let suspect = search.single(
            owner
                .descent(0.85, Held::bytes)
                .take_while(|held| held.holder.members == 1 && !held.is_internal())
                .last()
                .unwrap_or(owner),
        );
        if let Trend::Settled(rise, trend) = suspect.parts[0].growth.trend
            && rise.bytes >= observed.thresholds().growth
            && !search.is_model_loading(&suspect)
            && !search.is_in_library_call(owner)
            && !verdict.accounts_for(observed, &suspect)
        {
            let (holder, bytes) = (suspect.named.container().to_path(), suspect.largest());
            verdict.settled.push(Settled { pid: observed.process.pid, device: owner.device(), holder, bytes, trend });
        }
    }
}
