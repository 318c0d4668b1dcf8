//! Some memory that a heap walk found: a holder, or the blocks of one site that no object holds.

use memwhy_record::{Device, HolderKind, Look, Origins, SiteBytes, Unheld};

use super::past::Past;
use super::tuning::{BLAME_SHARE, MOST_TEMPORARIES, share};
use crate::evidence::{Held, HolderTree, Observed};

pub struct Subject<'a> {
    pub look: &'a Look,
    pub device: Device,
    /// Less its past, as are the sightings.
    pub bytes: u64,
    pub past: Past,
    pub origins: Option<&'a Origins>,
    /// The time of each of the process's walks, and its size then.
    pub sightings: Vec<(f64, u64)>,
    pub held: Option<Held<'a>>,
}

impl<'a> Subject<'a> {
    /// `trees` are those of all the process's walks.
    pub fn of_holder(observed: &Observed, held: Held<'a>, trees: &[HolderTree]) -> Self {
        let past = Past::of(held, observed.baseline().and(trees.first()));
        let size_in =
            |tree: &HolderTree| tree.find(held.path(), held.device()).map_or(0, Held::bytes).saturating_sub(past.bytes);
        Self {
            look: held.tree.look,
            device: held.device(),
            bytes: held.bytes() - past.bytes,
            past,
            origins: held.origins(),
            sightings: trees.iter().map(|tree| (tree.look.time, size_in(tree))).collect(),
            held: Some(held),
        }
    }

    pub fn of_unheld(observed: &Observed, look: &'a Look, unheld: &'a Unheld, device: Device) -> Self {
        let most = observed.rise_since_attach(device);
        let size_at =
            |look: &Look| look.unheld.iter().find(|it| it.site == unheld.site).map_or(0, |it| it.resident.min(most));
        let sightings = observed.walks().map(|look| (look.time, size_at(look))).collect();
        Self {
            look,
            device,
            bytes: unheld.resident.min(most),
            past: Past::default(),
            origins: unheld.origins.as_ref(),
            sightings,
            held: None,
        }
    }

    /// Largest first.
    pub fn sites(&self) -> impl Iterator<Item = &'a SiteBytes> + Clone + use<'a> {
        self.origins.into_iter().flat_map(|origins| &origins.sites)
    }

    /// How many tracked blocks it has.
    pub fn blocks(&self) -> u64 {
        self.origins.map_or(0, |origins| origins.blocks)
    }

    /// For unreachable cycles, how many there are.
    pub fn garbage_cycles(&self) -> Option<u64> {
        self.held.filter(|held| held.kind() == HolderKind::GarbageCycle).map(|held| held.holder.members)
    }

    pub fn may_have_exhausted(&self, observed: &Observed) -> bool {
        may_have_exhausted(observed, self.device, self.bytes)
    }

    /// Whether it is the few large temporaries of the operator that was running out of memory during the walk.
    pub fn is_in_refused_operator(&self, observed: &Observed) -> bool {
        let failure =
            observed.post_mortem(self.device).filter(|(_, look)| look.is_some_and(|it| std::ptr::eq(it, self.look)));
        let is_its_site = failure.is_some_and(|(failure, _)| self.sites().any(|site| site.site == failure.site));
        // Births are quantiles by bytes, so a large block has several.
        let large_blocks = self.origins.map_or(0, |origins| origins.births.chunk_by(|a, b| a == b).count());
        self.held.is_none() && is_its_site && large_blocks <= MOST_TEMPORARIES
    }

    /// Whether it is a local of a function that is not the user's, or not among those that allocated it.
    pub fn is_in_library_call(&self, observed: &Observed) -> bool {
        let Some(root) = self.held.map(Held::root).filter(|root| root.kind() == HolderKind::Locals) else {
            return false;
        };
        let sites = self.sites().filter_map(|site| observed.site(site.site));
        let mut frames = sites
            .flat_map(|site| &site.frames)
            .chain(observed.process.call_paths.values().flat_map(|path| &path.frames));
        !root.name().is_empty() && !frames.any(|frame| frame.own && frame.function == root.name())
    }
}

/// Whether the device ran out, and memory of this size may be why.
pub fn may_have_exhausted(observed: &Observed, device: Device, bytes: u64) -> bool {
    let total = || observed.process.looks.iter().map(|look| observed.total_on(device, look)).max().unwrap_or(0);
    observed.ran_out_on(device) && bytes >= share(BLAME_SHARE, total())
}
