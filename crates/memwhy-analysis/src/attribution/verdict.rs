//! The findings on one process so far, and the memory that they account for.

use std::collections::BTreeSet;

use memwhy_record::{Device, SiteBytes};
use memwhy_report::{Finding, HolderPath, Place, Settled, Severity};

use super::Suspect;
use crate::evidence::{Held, Observed};

/// A finding, with the sites of the memory that it is about.
pub struct Found {
    pub finding: Finding,
    pub sites: Vec<SiteBytes>,
}

impl From<Finding> for Found {
    fn from(finding: Finding) -> Self {
        Self { finding, sites: Vec::new() }
    }
}

#[derive(Clone, Default)]
pub struct Verdict {
    pub findings: Vec<Finding>,
    pub settled: Vec<Settled>,
    /// The most that something grew by, to the end, for a reason that is no fault.
    pub excused: u64,
    /// What the findings account for.
    pub sites: BTreeSet<u32>,
    pub places: BTreeSet<Place>,
    /// Each finding's holder, with its own sites and its bytes.
    claims: Vec<(Option<HolderPath>, BTreeSet<u32>, u64)>,
}

impl Verdict {
    /// Whether a finding so far is about this same memory. Paths can change between looks, so sites count too; but
    /// one line may feed several holders, so a holder that this look shows elsewhere is another fault.
    pub fn accounts_for(&self, observed: &Observed, suspect: &Suspect) -> bool {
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

    pub fn add(&mut self, observed: &Observed, Found { finding, sites }: Found) {
        let sites: BTreeSet<u32> = sites.iter().map(|site| site.site).collect();
        self.sites.extend(&sites);
        self.places.extend(sites.iter().filter_map(|&site| observed.place_of(site)));
        self.claims.push((finding.holder.clone(), sites, finding.bytes));
        self.findings.push(finding);
    }

    pub fn has_problem_on(&self, device: Device) -> bool {
        self.findings.iter().any(|finding| finding.device == device && finding.severity == Severity::Problem)
    }
}
