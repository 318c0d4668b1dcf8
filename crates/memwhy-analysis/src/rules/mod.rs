//! One file for each cause: its page, how it is detected, and what it advises. This file decides which rule gets
//! which evidence, so that one fault gives one finding, under its most specific cause.

mod cuda_cache;
mod cuda_fragmentation;
mod cuda_runtime;
mod duplicate_checkpoint;
mod eager_module_loading;
pub mod foreign_gpu_memory;
pub mod growing_holder;
pub mod held_by_native_code;
mod left_on_gpu;
mod malloc_retention;
pub mod native_leak;
mod peak;
mod pinned_cache;
mod reference_cycle;
mod retained_graph;
mod stray_context;
pub mod traceback_holds_frames;
mod view_pins_storage;
mod worker_copy_on_read;

use std::collections::BTreeSet;

use memwhy_record::{Device, SiteBytes};
use serde::{Serialize, Serializer};

use crate::growth::{self, Trend};
use crate::holders::{Held, HolderTree};
use crate::observed::{Observed, Run};
use crate::suspects::{Search, Suspect};
use crate::{Finding, Place, Settled, Severity};

/// A mechanism by which memory is held or wasted.
#[derive(Debug)]
pub struct Cause {
    pub name: &'static str,
    /// One sentence.
    pub mechanism: &'static str,
    /// The rest of its page, in Markdown.
    pub page: &'static str,
}

impl Serialize for Cause {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(self.name)
    }
}

pub static CAUSES: &[&Cause] = &[
    &growing_holder::CAUSE,
    &view_pins_storage::CAUSE,
    &traceback_holds_frames::CAUSE,
    &reference_cycle::CAUSE,
    &retained_graph::CAUSE,
    &held_by_native_code::CAUSE,
    &duplicate_checkpoint::CAUSE,
    &native_leak::CAUSE,
    &malloc_retention::CAUSE,
    &worker_copy_on_read::CAUSE,
    &peak::CAUSE,
    &cuda_runtime::CAUSE,
    &eager_module_loading::CAUSE,
    &cuda_cache::CAUSE,
    &cuda_fragmentation::CAUSE,
    &foreign_gpu_memory::CAUSE,
    &stray_context::CAUSE,
    &pinned_cache::CAUSE,
    &left_on_gpu::CAUSE,
];

/// A cause that is a way of being held.
struct HolderRule {
    applies: fn(&Suspect) -> bool,
    explain: fn(&Observed, &Suspect, Severity) -> Finding,
    /// For memory that is a problem even if it does not grow: the holder to name below an owner, if there is one.
    wasteful: for<'a> fn(&Observed, Held<'a>) -> Option<Held<'a>>,
}

/// Most specific first.
static HOLDER_RULES: [&HolderRule; 6] = [
    &reference_cycle::RULE,
    &held_by_native_code::RULE,
    &traceback_holds_frames::RULE,
    &retained_graph::RULE,
    &view_pins_storage::RULE,
    &growing_holder::RULE,
];

fn never_wasteful<'a>(_: &Observed, _: Held<'a>) -> Option<Held<'a>> {
    None
}

fn rule_for(suspect: &Suspect) -> &'static HolderRule {
    HOLDER_RULES.into_iter().find(|rule| (rule.applies)(suspect)).unwrap_or(&growing_holder::RULE)
}

/// A finding on a holder that keeps its memory in some special way, whether or not that grows.
pub fn explain_if_special(observed: &Observed, suspect: &Suspect) -> Option<Finding> {
    let rule = Some(rule_for(suspect)).filter(|&rule| !std::ptr::eq(rule, &growing_holder::RULE))?;
    Some((rule.explain)(observed, suspect, Severity::Note))
}

/// Older walks are consulted for what later ones no longer show, such as the locals of a function that has returned.
const MOST_WALKS: usize = 8;

#[derive(Default)]
pub struct Verdict {
    pub findings: Vec<Finding>,
    pub settled: Vec<Settled>,
    /// The most that something grew by, to the end, for a reason that is no fault.
    pub excused: u64,
    /// What the findings account for.
    sites: BTreeSet<u32>,
    places: BTreeSet<Place>,
    /// Each finding's holder, with its own sites and its bytes.
    claims: Vec<(Option<String>, BTreeSet<u32>, u64)>,
}

impl Verdict {
    /// Whether a finding so far is about this same memory. Paths can change between looks, so sites count too; but
    /// one line may feed several holders, so a holder that this look shows elsewhere is another fault.
    fn accounts_for(&self, observed: &Observed, suspect: &Suspect) -> bool {
        let (named, total) = (suspect.named, suspect.sites().map(|site| site.bytes).sum::<u64>());
        // Its sites cannot have supplied both it and the findings so far.
        let main_site = suspect.main_site();
        let rivals = || self.claims.iter().filter(|(_, sites, _)| main_site.is_some_and(|site| sites.contains(&site)));
        let sites: BTreeSet<u32> = rivals()
            .flat_map(|(_, sites, _)| sites.iter().copied())
            .chain(suspect.sites().map(|site| site.site))
            .collect();
        let (claimed, supplied) = (
            rivals().map(|claim| claim.2).sum::<u64>(),
            observed.levels(&sites).map(|level| level.2).max().unwrap_or(0),
        );
        claimed > 0 && claimed + suspect.largest() / 2 > supplied
            || self.claims.iter().any(|(holder, sites, _)| {
                let there = holder.as_deref().and_then(|holder| named.tree.find(holder, named.device()));
                let related = |there: Held| {
                    there.ancestry().any(|above| above.index == named.index)
                        || named.ancestry().any(|above| above.index == there.index)
                };
                let shared: u64 =
                    suspect.sites().filter(|site| sites.contains(&site.site)).map(|site| site.bytes).sum();
                there.is_some_and(|there| there.index == named.index) || there.is_none_or(related) && 2 * shared > total
            })
    }

    fn add(&mut self, observed: &Observed, finding: Finding, sites: impl Iterator<Item = SiteBytes>) {
        let sites: BTreeSet<u32> = sites.map(|site| site.site).collect();
        self.sites.extend(&sites);
        self.places.extend(sites.iter().filter_map(|&site| observed.place_of(site)));
        self.claims.push((finding.holder.clone(), sites, finding.bytes));
        self.findings.push(finding);
    }

    fn has_problem_on(&self, device: Device) -> bool {
        self.findings.iter().any(|finding| {
            finding.device == device
                && (finding.severity == Severity::Problem || std::ptr::eq(finding.cause, &cuda_fragmentation::CAUSE))
        })
    }
}

pub fn within_process(observed: &Observed) -> Verdict {
    let mut verdict = Verdict::default();
    duplicate_checkpoint::detect(observed, &mut verdict);
    let trees: Vec<HolderTree> = observed.walks().map(HolderTree::new).collect();
    for count in (1..=trees.len()).rev().take(MOST_WALKS) {
        let tree = &trees[count - 1];
        for device in tree.devices() {
            judge_holders(observed, &Search::new(observed, &trees[..count], device), &mut verdict);
        }
    }
    for tree in trees.iter().rev().take(MOST_WALKS) {
        held_by_native_code::detect_unheld(observed, tree.look, &mut verdict);
        native_leak::detect(observed, tree.look, &mut verdict);
    }
    // Each of the first three applies only if nothing before it has explained why the memory ran out.
    let others = [
        malloc_retention::detect,
        cuda_fragmentation::detect,
        peak::detect,
        pinned_cache::detect,
        eager_module_loading::detect,
        stray_context::detect,
        left_on_gpu::detect,
        cuda_cache::detect,
        cuda_runtime::detect,
    ];
    others.into_iter().for_each(|detect| detect(observed, &mut verdict));
    let blamed = |settled: &Settled| {
        verdict.findings.iter().flat_map(|finding| &finding.holder).any(|holder| holder.starts_with(&settled.holder))
    };
    verdict.settled = verdict.settled.iter().filter(|settled| !blamed(settled)).cloned().collect();
    verdict
}

pub fn across_processes(run: &Run, processes: &[Observed]) -> Vec<Finding> {
    worker_copy_on_read::detect(run, processes)
}

fn judge_holders(observed: &Observed, search: &Search, verdict: &mut Verdict) {
    let growing = search.growing(|a, b| !std::ptr::eq(rule_for(a), rule_for(b)));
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
            (rule_for(&suspect), growth::severity(observed, suspect.named.device(), suspect.grown()));
        let severity = severity.map(|severity| growing_holder::soften(observed, &suspect, severity));
        found.extend(severity.map(|severity| (suspect, rule, severity)));
    }
    for owner in search.owners() {
        for (held, rule) in HOLDER_RULES.into_iter().filter_map(|rule| Some(((rule.wasteful)(observed, owner)?, rule)))
        {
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
        verdict.add(observed, (rule.explain)(observed, &suspect, severity), suspect.sites());
    }

    for owner in search.owners().filter(|owner| owner.root().is_namespace() && !owner.path().contains(['<', ' '])) {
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
            let (holder, bytes) = (container_of(&suspect).to_owned(), suspect.largest());
            verdict.settled.push(Settled { pid: observed.process.pid, device: owner.device(), holder, bytes, trend });
        }
    }
}

/// The container that a holder such as `history[*]` is in, or else the holder.
fn container_of<'a>(suspect: &Suspect<'a>) -> &'a str {
    suspect.named.path().trim_end_matches("[*]")
}

/// Whether what a look saw was more than a passing moment: another look a second away saw it too, or, after the last
/// look, its sites kept their level for a second.
fn lasted(observed: &Observed, held: Held) -> bool {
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
