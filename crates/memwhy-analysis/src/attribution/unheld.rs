//! Memory that grows although no Python object holds it.

use std::collections::{BTreeMap, BTreeSet};

use memwhy_record::{Device, Look, Site, SiteBytes, SiteKind, Unheld};
use memwhy_report::{Cause, Finding, Severity};

use super::{Found, Verdict};
use crate::evidence::Observed;
use crate::growth;

const MOST_WALKS: usize = 8;

/// The growing part of some memory that no object holds.
pub struct Growing<'a> {
    pub grown: u64,
    largest: u64,
    bytes_per_second: f64,
    pub members: Vec<&'a Unheld>,
}

impl<'a> Growing<'a> {
    pub fn among(observed: &Observed, look: &Look, unheld: impl Iterator<Item = &'a Unheld>) -> Option<Self> {
        let mut growing = Self { grown: 0, largest: 0, bytes_per_second: 0.0, members: Vec::new() };
        for each in unheld {
            let earlier = observed.walks().filter(|other| other.time < look.time);
            let seen = earlier.filter_map(|other| {
                Some((other.time, other.unheld.iter().find(|then| then.site == each.site)?.resident))
            });
            let growth =
                growth::follow(observed, look, each.resident, each.origins.as_ref(), &seen.collect::<Vec<_>>());
            // A vector that is reallocated can leak. Ever larger tensors that an operation is working on do not.
            let is_in_flight = growth.is_replaced
                && observed.site(each.site).is_none_or(|site| site.kind() != SiteKind::Native || site.is_pytorchs());
            let Some(rise) = growth.rise().filter(|_| !is_in_flight) else { continue };
            growing.grown += rise.bytes;
            growing.largest += growth.largest;
            growing.bytes_per_second += rise.bytes_per_second;
            growing.members.push(each);
        }
        (growing.grown > 0).then_some(growing)
    }

    pub fn sites(&self) -> impl Iterator<Item = SiteBytes> {
        self.members.iter().map(|unheld| SiteBytes { site: unheld.site, bytes: unheld.resident })
    }

    pub fn finding(&self, observed: &Observed, cause: &'static Cause, severity: Severity, device: Device) -> Finding {
        let mut finding = observed.finding(cause, severity, device, self.largest);
        let variance: f64 =
            self.members.iter().flat_map(|unheld| &unheld.origins).map(|origins| (origins.error as f64).powi(2)).sum();
        finding.error_bytes = Some(variance.sqrt() as u64).filter(|&error| error > self.largest / 200);
        finding.allocated_at = observed.main_place(self.sites());
        finding.summary = growth::headline(observed, &mut finding, Some(self.bytes_per_second));
        finding
    }
}

/// Groups the unheld memory that `is_wanted` by device and `group`, and has `explain` word a finding for each that grows.
pub fn growing_unheld(
    observed: &Observed,
    verdict: &Verdict,
    cause: &'static Cause,
    group: impl Fn(&Site) -> Option<&str>,
    explain: impl Fn(&mut Finding, &str, &Growing),
) -> Vec<Found> {
    let (mut found, mut reported) = (Vec::new(), BTreeSet::new());
    let mut places = verdict.places.clone();
    for look in observed.walks().rev().take(MOST_WALKS) {
        let mut groups: BTreeMap<(Device, &str), Vec<&Unheld>> = BTreeMap::new();
        for unheld in look.unheld.iter().filter(|it| !verdict.sites.contains(&it.site) && !reported.contains(&it.site))
        {
            let Some((site, name)) = observed.site(unheld.site).and_then(|site| Some((site, group(site)?))) else {
                continue;
            };
            // Objects have small native parts that the walk does not follow. They go when their holder does.
            let is_bookkeeping = site.kind() == SiteKind::Native
                && (site.is_pytorchs() || unheld.resident < observed.thresholds().growth / 2);
            if !(is_bookkeeping && observed.place_of(site.id).is_some_and(|place| places.contains(&place))) {
                groups.entry((Device(site.device), name)).or_default().push(unheld);
            }
        }
        for ((device, name), unheld) in groups {
            let Some(growing) = Growing::among(observed, look, unheld.into_iter()) else { continue };
            let Some(severity) = growth::severity(observed, device, growing.grown) else { continue };
            let mut finding = growing.finding(observed, cause, severity, device);
            explain(&mut finding, name, &growing);
            reported.extend(growing.sites().map(|site| site.site));
            places.extend(growing.sites().filter_map(|site| observed.place_of(site.site)));
            found.push(Found { finding, sites: growing.sites().collect() });
        }
    }
    found
}
