//! A library's own allocator has more and more as a loop goes on.

use memwhy_record::{Device, SiteBytes};
use memwhy_report::units::list;

use super::CAUSE;
use crate::attribution::{Found, Verdict, describe_growth};
use crate::evidence::Observed;
use crate::growth::{self, PoolRise};

pub(super) fn detect(observed: &Observed, verdict: &Verdict) -> Vec<Found> {
    let is_unexplained = |library: &&str| verdict.findings.iter().all(|it| it.library.as_deref() != Some(library));
    let libraries = observed.libraries_with_pools().into_iter().filter(is_unexplained);
    libraries.filter_map(|library| explain(observed, verdict, library)).collect()
}

fn explain(observed: &Observed, verdict: &Verdict, library: &str) -> Option<Found> {
    let PoolRise { decision, start, stores } = growth::pool_rise(observed, library)?;
    let severity = growth::severity(observed, Device::HOST, &[&decision]).0?;
    let mut finding = observed.finding(&CAUSE, severity, Device::HOST, decision.largest);
    describe_growth(observed, &mut finding, &[&decision]);
    finding.summary += &format!(", in {library}");
    finding.library = Some(library.to_owned());
    finding.kept_at = Some(stores.first().map_or(start, |store| store.line).place(observed.run.recording));
    let opaque = "The library has an allocator of its own, so memwhy cannot tell which objects own this.";
    let mut names: Vec<String> = stores.iter().map(|store| format!("`{}`", store.mention.name)).collect();
    names.dedup();
    (finding.why, finding.fix) = match list(&names) {
        names if names.is_empty() => (
            format!("{opaque} The loop itself adds to no collection."),
            "Check whether what the loop calls keeps the library's objects, adds to one of them, or makes something that has to be \
             closed. If not, try another version of the library, or call it in a worker process that is replaced now and then."
                .to_owned(),
        ),
        names => (
            format!("{opaque} The loop adds to {names}."),
            format!(
                "If {names} keeps the library's objects, keep only what is needed of each, or write it out as it comes. If not, \
                 check whether the loop makes something that has to be closed."
            ),
        ),
    };
    let is_its = |it: &SiteBytes| observed.site(it.site).is_some_and(|site| site.library == library);
    Some(Found { finding, sites: verdict.unheld.iter().map(|part| part.site_bytes()).filter(is_its).collect() })
}
