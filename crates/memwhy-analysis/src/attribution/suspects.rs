//! Finds the holders in a look that grow, and settles on the one object to name for each.

use std::collections::BTreeMap;

use memwhy_record::{Device, HolderKind, LookReason, Phase};
use memwhy_report::{Finding, Severity, units};

use crate::evidence::{Held, HolderTree, Observed};
use crate::growth::passes::{self, Passes};
use crate::growth::{self, Growth, Trend};

/// A child that has this share of the growth below its parent is where the growth is.
const DOMINANT_SHARE: f64 = 0.85;
/// How many earlier walks are consulted.
const LOOKS_BACK: usize = 12;
pub const MODULE: &str = "torch.nn.modules.module.Module";
pub const OPTIMIZER: &str = "torch.optim.optimizer.Optimizer";
const PARAMETER: &str = "torch.nn.parameter.Parameter";

pub struct Part<'a> {
    pub held: Held<'a>,
    pub growth: Growth,
}

/// One fault: a holder, or an owner with several holders that grow together.
pub struct Suspect<'a> {
    pub named: Held<'a>,
    pub parts: Vec<Part<'a>>,
}

impl<'a> Suspect<'a> {
    pub fn grown(&self) -> u64 {
        self.parts.iter().map(|part| part.growth.grown()).sum()
    }

    pub fn largest(&self) -> u64 {
        self.parts.iter().map(|part| part.growth.largest).sum()
    }

    /// The share of the suspect's bytes that `measure` counts.
    pub fn share(&self, measure: impl Fn(Held) -> u64) -> f64 {
        let sum = |measure: &dyn Fn(Held) -> u64| self.parts.iter().map(|part| measure(part.held) as f64).sum::<f64>();
        sum(&measure) / sum(&|held| held.bytes()).max(1.0)
    }

    pub fn main_part(&self) -> Held<'a> {
        self.parts.iter().map(|part| part.held).max_by_key(|held| held.bytes()).unwrap_or(self.named)
    }

    pub fn sites(&self) -> impl Iterator<Item = memwhy_record::SiteBytes> {
        self.parts.iter().flat_map(|part| &part.held.holding.origins).flat_map(|origins| origins.sites.iter().cloned())
    }

    pub fn main_site(&self) -> Option<u32> {
        self.sites().max_by_key(|site| site.bytes).map(|site| site.site)
    }

    /// It seems to grow, yet has nothing old.
    pub fn is_replaced(&self) -> bool {
        self.parts.iter().all(|part| part.growth.is_replaced)
    }

    /// A finding with everything but its cause's own words. Its summary so far gives the size and the rate.
    pub fn finding(
        &self,
        observed: &Observed,
        cause: &'static memwhy_report::Cause,
        severity: Severity,
        bytes: u64,
    ) -> Finding {
        let mut finding = observed.finding(cause, severity, self.named.device(), bytes);
        let rate: f64 = self.parts.iter().filter_map(|part| part.growth.rise()).map(|rise| rise.bytes_per_second).sum();
        finding.summary =
            growth::headline(observed, &mut finding, Some(rate * bytes as f64 / self.largest().max(1) as f64));
        finding.holder = Some(self.named.to_path());
        finding.members = Some(self.named.holder.members);
        finding.allocated_at = observed.main_place(self.sites());
        for part in self.parts.iter().take(4) {
            let inner = part.held.descent(0.3, Held::bytes).take_while(|held| !held.is_base());
            let end = inner.last().unwrap_or(part.held);
            let size =
                if self.parts.len() > 1 { format!(", {}", units::bytes(part.growth.largest)) } else { String::new() };
            let below =
                end.ancestry().take_while(|held| held.index != self.named.index).map(|held| held.holder.step.as_str());
            let below = below.fold(String::new(), |later, step| step.to_owned() + &later);
            finding.prove(
                if below.is_empty() { "object" } else { "through" },
                format!("{below}  {}{size}", end.holder.description).trim_start(),
            );
        }
        let main = self.main_part();
        let freed =
            main.ancestry().take(2).filter(|held| !held.is_namespace()).map(|held| held.holding.exclusive).max();
        if freed.is_some_and(|freed| freed < main.bytes() / 2) && !main.holder.also_held_by.is_empty() {
            finding.prove(
                "also held",
                format!("by {}; it is freed only when all of them let go", units::list(&main.holder.also_held_by)),
            );
        }
        finding
    }
}

pub struct Search<'a> {
    observed: &'a Observed<'a>,
    /// Oldest first; the last is the one searched.
    trees: &'a [HolderTree<'a>],
    device: Device,
    growths: BTreeMap<usize, Growth>,
    /// What a holder grew by, or its descendants together if that is more.
    totals: BTreeMap<usize, u64>,
}

impl<'a> Search<'a> {
    pub fn new(observed: &'a Observed<'a>, trees: &'a [HolderTree<'a>], device: Device) -> Self {
        let mut search = Self::still(observed, trees, device);
        for owner in search.owners() {
            search.measure(owner);
        }
        search
    }

    /// One that takes nothing to be growing.
    pub fn still(observed: &'a Observed<'a>, trees: &'a [HolderTree<'a>], device: Device) -> Self {
        Self { observed, trees, device, growths: BTreeMap::new(), totals: BTreeMap::new() }
    }

    /// A forward pass in progress holds more and more too, and gives it all up when it returns.
    pub fn owners(&self) -> impl Iterator<Item = Held<'a>> + use<'a> {
        let device = self.device;
        // Libraries drop what they hold in their own exit handlers, which run before the last look.
        let is_torn_down =
            self.trees.len() > 1 && self.trees.last().is_some_and(|tree| tree.look.reason() == LookReason::Exit);
        let before = self.earlier().next();
        let was_garbage = move |owner: &Held| before.is_some_and(|tree| tree.find(owner.path(), device).is_some());
        let owners = self.trees.last().into_iter().flat_map(move |tree| tree.owners(device));
        owners.filter(move |owner| {
            !(owner.root().holder.within_forward
                || is_torn_down && owner.kind() == HolderKind::GarbageCycle && !was_garbage(owner))
        })
    }

    fn earlier(&self) -> impl DoubleEndedIterator<Item = &'a HolderTree<'a>> + use<'a> {
        self.trees.iter().rev().skip(1).take(LOOKS_BACK)
    }

    fn measure(&mut self, held: Held<'a>) -> u64 {
        if held.bytes() < self.observed.thresholds().growth / 16 {
            return 0;
        }
        let seen: Vec<(f64, u64)> = self
            .earlier()
            .filter_map(|tree| Some((tree.look.time, tree.find(held.path(), self.device)?.bytes())))
            .collect();
        let growth = growth::follow(self.observed, held.tree.look, held.bytes(), held.holding.origins.as_ref(), &seen);
        let total = growth.grown().max(held.children().map(|child| self.measure(child)).sum());
        self.growths.insert(held.index, growth);
        self.totals.insert(held.index, total);
        total
    }

    fn total(&self, held: Held) -> u64 {
        self.totals.get(&held.index).copied().unwrap_or(0)
    }

    fn part(&self, held: Held<'a>) -> Part<'a> {
        let still = || Growth { trend: Trend::None, largest: held.bytes(), is_replaced: false };
        Part { held, growth: self.growths.get(&held.index).cloned().unwrap_or_else(still) }
    }

    /// A holder on its own, growing or not.
    pub fn single(&self, held: Held<'a>) -> Suspect<'a> {
        Suspect { named: held, parts: vec![self.part(held)] }
    }

    /// `differ` says whether two holders have different causes, and so cannot be one fault.
    pub fn growing(&self, differ: impl Fn(&Suspect, &Suspect) -> bool + Copy) -> Vec<Suspect<'a>> {
        let growing = self.owners().filter(|&owner| self.total(owner) > 0);
        let mut suspects: Vec<_> = growing.flat_map(|owner| self.narrow(owner, differ)).collect();
        suspects.sort_by_key(|suspect| std::cmp::Reverse(suspect.grown()));
        suspects
    }

    fn narrow(&self, held: Held<'a>, differ: impl Fn(&Suspect, &Suspect) -> bool + Copy) -> Vec<Suspect<'a>> {
        let own = self.part(held).growth.grown();
        let is_cycle = matches!(held.kind(), HolderKind::GarbageCycle | HolderKind::NativeCycle);
        let children: Vec<Held> =
            held.children().filter(|&child| self.total(child) > 0 && !child.is_internal()).collect();
        let below: u64 = children.iter().map(|&child| self.total(child)).sum();
        if is_cycle || below == 0 || own > 0 && (self.gains_members(held) || 2 * below < own) {
            return vec![self.single(held)];
        }
        if let Some(&child) = children.iter().find(|&&child| self.total(child) as f64 >= DOMINANT_SHARE * below as f64)
        {
            return self.narrow(child, differ);
        }
        let mut faults: Vec<Suspect> = Vec::new();
        for suspect in children.into_iter().flat_map(|child| self.narrow(child, differ)) {
            match faults.iter_mut().find(|fault| !differ(fault, &suspect)) {
                Some(fault) => {
                    fault.named = held;
                    fault.parts.extend(suspect.parts);
                    fault.parts.sort_by_key(|part| std::cmp::Reverse(part.growth.largest));
                }
                None => faults.push(suspect),
            }
        }
        faults
    }

    /// Whether there are more and more of these objects, rather than the same ones getting heavier.
    fn gains_members(&self, held: Held) -> bool {
        let members = held.holder.members;
        let earlier = self
            .earlier()
            .rev()
            .find_map(|tree| tree.find(held.path(), self.device).filter(|then| then.bytes() < held.bytes()));
        match earlier {
            Some(then) => then.holder.members < members,
            // With one walk to go by, siblings of which only some have the heavy part were there before it.
            None => {
                members > 1
                    && held
                        .descent(DOMINANT_SHARE, Held::bytes)
                        .nth(1)
                        .is_none_or(|child| child.holder.members >= members)
            }
        }
    }

    /// Whether the growth is of a kind that is no fault.
    pub fn is_excused(&self, suspect: &Suspect) -> bool {
        // With no objects to go by, a leak has to recur: many blocks, made over a good part of the trace.
        let recurs = |part: &Part| {
            part.held.holder.members >= 8
                && part.growth.rise().is_some_and(|rise| rise.until - rise.from > 0.3 * self.observed.end())
        };
        let is_unproven = self.observed.run.recording.is_snapshot
            && !suspect.parts.iter().any(|part| recurs(part) && !part.growth.is_replaced);
        is_unproven
            || self.is_model_loading(suspect)
            || self.is_unfinished_pass(suspect)
            || suspect.parts.iter().all(|part| self.is_only_larger_work(part))
    }

    /// A loop over a model's layers outside any `forward()` holds more and more too, up to where the memory runs out.
    fn is_unfinished_pass(&self, suspect: &Suspect) -> bool {
        let sites = suspect.sites().map(|site| site.site).collect();
        self.observed.ran_out_on(self.device)
            && suspect.share(|held| held.holding.through_graph) >= 0.5
            && passes::at_peak(self.observed, self.device, &sites, suspect.largest()) == Some(Passes::One)
    }

    /// Batches sorted by length make each step's results larger than the last, yet nothing old is kept. The same goes
    /// for a library's working state within one call that came to its end.
    fn is_only_larger_work(&self, part: &Part) -> bool {
        let (held, observed) = (part.held, self.observed);
        let Some(origins) = held.holding.origins.as_ref().filter(|_| part.growth.is_replaced) else { return false };
        let from_forward = origins.sites.first().is_some_and(|site| observed.is_in_forward(site.site));
        let is_variable = held.parent().is_some_and(Held::is_namespace);
        let in_library_call = self.is_in_library_call(held) && observed.run.outcome.succeeded();
        let is_in_flight = !held.root().is_namespace() || held.is_temporary();
        is_in_flight
            || 10 * held.holding.through_graph > held.bytes()
            || from_forward && (is_variable || in_library_call)
    }

    /// Building one model, or reading one file, takes more and more until it is done.
    pub fn is_model_loading(&self, suspect: &Suspect) -> bool {
        let chain = suspect.main_part().chain();
        let one_model =
            chain.iter().find(|held| held.derives_from(MODULE)).is_some_and(|model| model.holder.members == 1);
        let is_reading = |site: &memwhy_record::SiteBytes| {
            self.observed.site(site.site).is_some_and(|site| site.phase() == Phase::Deserialize)
        };
        let reading = suspect.sites().next().is_some_and(|site| is_reading(&site));
        let ends_in_weights = suspect.main_part().descent(0.0, Held::bytes).any(|held| held.derives_from(PARAMETER));
        one_model && ends_in_weights
            || reading
                && suspect.named.root().kind() != HolderKind::Globals
                && !self.is_in_own_function(suspect.main_part())
    }

    pub fn is_in_library_call(&self, held: Held) -> bool {
        held.root().kind() == HolderKind::Locals && !self.is_in_own_function(held)
    }

    /// Whether the holder is a local of one of the user's functions that led to its allocations.
    fn is_in_own_function(&self, held: Held) -> bool {
        let function = held.root().name();
        let sites = held.holding.origins.iter().flat_map(|origins| &origins.sites);
        let mut frames = sites.filter_map(|site| self.observed.site(site.site)).flat_map(|site| &site.frames);
        frames.any(|frame| frame.own && frame.function == function)
    }
}
