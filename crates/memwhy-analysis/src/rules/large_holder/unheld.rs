//! Much memory that a library has for itself, with no Python object to name.

use memwhy_record::{Device, Region, SiteBytes, SiteKind};
use memwhy_report::Severity;

use super::{CAUSE, last_walk};
use crate::attribution::{Found, Verdict, size_and_place};
use crate::evidence::{HolderTree, Observed};
use crate::libraries;

pub(super) fn in_ram(observed: &Observed, verdict: &Verdict) -> Vec<Found> {
    let Some(look) = last_walk(observed).filter(|_| !observed.was_refused_on(Device::HOST)) else { return Vec::new() };
    let tree = HolderTree::new(look);
    // Objects may hold a library's memory without its blocks being tracked one by one.
    let in_objects =
        tree.roots(Device::HOST).map(|root| root.bytes().saturating_sub(root.holding.buffers)).sum::<u64>();
    let attached = in_objects.saturating_sub(look.resident_in(Region::PythonObjects));
    let rows = look.census.iter().flat_map(|census| &census.parts).filter(|part| part.region() == Region::NativeHeap);
    let explain = |row: &memwhy_record::Resident| {
        let is_its = |site: &&memwhy_record::Site| site.kind() == SiteKind::Native && site.library == row.label;
        let sites: Vec<_> = observed.process.sites.values().filter(is_its).collect();
        let unheld = row.bytes.saturating_sub(attached);
        let is_other = sites.is_empty()
            || row.label.is_empty()
            || sites.iter().any(|site| verdict.is_about(site.id) || site.is_gpu_runtimes());
        if is_other || !observed.is_waste(unheld, observed.total_on(Device::HOST, look)) {
            return None;
        }
        let mut finding = observed.finding(&CAUSE, Severity::Note, Device::HOST, unheld);
        finding.summary = format!("{} is in {}", size_and_place(&finding), row.label);
        finding.library = Some(row.label.clone());
        finding.allocated_at =
            observed.main_place(observed.sites_at(look.time).filter(|it| sites.iter().any(|site| site.id == it.site)));
        (finding.why, finding.fix) = libraries::for_native_library(&row.label).map_or_else(
            || (
                "The library allocated it for itself, and no Python object was found to own it.".to_owned(),
                "No change is needed while it fits. To need less, close what the library has made once it is done with, or bound its cache.".to_owned(),
            ),
            |advice| (advice.why, advice.fix),
        );
        Some(finding.into())
    };
    rows.filter_map(explain).collect()
}

pub(super) fn in_gpu_pools(observed: &Observed, verdict: &Verdict) -> Vec<Found> {
    let Some(look) = last_walk(observed) else { return Vec::new() };
    let explain = |(device, row): (Device, &memwhy_record::Resident)| {
        let advice = libraries::gpu_pools::advice(&row.label).filter(|_| row.region() == Region::Foreign)?;
        let is_its = |it: &SiteBytes| {
            observed.site(it.site).is_some_and(|site| site.device == device.0 && site.library_name() == row.label)
        };
        let sites: Vec<SiteBytes> = observed.sites_at(look.time).filter(is_its).collect();
        if sites.iter().any(|it| verdict.is_about(it.site))
            || !observed.is_waste(row.bytes, observed.total_on(device, look))
        {
            return None;
        }
        let mut finding = observed.finding(&CAUSE, Severity::Note, device, row.bytes);
        finding.summary = format!("{} is in the pool of {}", size_and_place(&finding), row.label);
        (finding.library, finding.allocated_at) = (Some(row.label.clone()), observed.main_place(sites));
        finding.why = libraries::gpu_pools::mechanism(&row.label);
        finding.fix = format!("No change is needed while it fits. {advice}");
        Some(finding.into())
    };
    look.gpus.iter().flat_map(|gpu| gpu.parts.iter().map(|row| (Device(gpu.device), row))).filter_map(explain).collect()
}
