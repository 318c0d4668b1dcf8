//! Much memory that a library has for itself, with no Python object to name.

use memwhy_record::{Device, Region, SiteBytes};
use memwhy_report::Severity;

use super::{CAUSE, last_walk};
use crate::attribution::{Found, Verdict, size_and_place};
use crate::evidence::{LibraryMemory, Observed};
use crate::libraries;

pub(super) fn in_ram(observed: &Observed, verdict: &Verdict) -> Vec<Found> {
    let Some(look) = last_walk(observed).filter(|_| !observed.was_refused_on(Device::HOST)) else { return Vec::new() };
    let pools = observed.libraries_with_pools();
    let explain = |LibraryMemory { library, bytes, sites, .. }: LibraryMemory| {
        let is_other = sites.is_empty() || sites.iter().any(|site| verdict.is_about(site.id) || site.is_gpu_runtimes());
        if is_other || !observed.is_waste(bytes, observed.total_on(Device::HOST, look)) {
            return None;
        }
        let mut finding = observed.finding(&CAUSE, Severity::Note, Device::HOST, bytes);
        finding.summary = format!("{} is in {library}", size_and_place(&finding));
        finding.library = Some(library.to_owned());
        // The line that made an arena has nothing to do with what is in it.
        let has_pool = pools.contains(library);
        let its_own = observed.sites_at(look.time).filter(|it| sites.iter().any(|site| site.id == it.site));
        finding.allocated_at = observed.main_place(its_own).filter(|_| !has_pool);
        let advice = libraries::for_native_library(library, has_pool);
        (finding.why, finding.fix) = (advice.why, advice.fix);
        Some(finding.into())
    };
    observed.library_memory(look).into_iter().filter_map(explain).collect()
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
