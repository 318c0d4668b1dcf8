use std::collections::BTreeMap;

use memwhy_record::{Device, Look, SiteBytes, SiteKind, Unheld};

use super::{Cause, Verdict, foreign_gpu_memory};
use crate::growth;
use crate::observed::Observed;
use crate::{Finding, Severity};

pub static CAUSE: Cause = Cause {
    name: "native-leak",
    mechanism: "A native library's own allocations (malloc or mmap) grow.",
    page: "\
A library written in C, C++ or Rust allocates memory and does not free it. That is a bug in the library, a cache with
no bound, or a handle that the program was meant to close. Python's own tools see none of it.

## How memwhy decides

It tracks every block of 128 KiB or more and a fair sample of the smaller ones, each with the library and the Python
line that asked for it. It reports a library whose live blocks keep growing while no Python object is found to own them.
A figure that comes from samples is given with its standard error.

## What to change

- Check whether the call returns something that must be closed or released, and whether the library has a cache to bound.
- Try another version of the library. If it happens on one machine only, compare the two environments.
- Report it upstream with the function and the line that memwhy names. Until it is fixed, make the call in a worker
  process that is replaced now and then, as `multiprocessing.Pool(maxtasksperchild=N)` does.
",
};

/// The growing part of some memory that no object holds.
pub(super) struct Growing<'a> {
    pub grown: u64,
    largest: u64,
    bytes_per_second: f64,
    members: Vec<&'a Unheld>,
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
                && observed
                    .site(each.site)
                    .is_none_or(|site| site.kind() != SiteKind::Native || is_torch(&site.library));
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

fn is_torch(library: &str) -> bool {
    ["libtorch", "libc10"].iter().any(|prefix| library.starts_with(prefix))
}

pub(super) fn detect(observed: &Observed, look: &Look, verdict: &mut Verdict) {
    let mut by_library: BTreeMap<(Device, &str), Vec<&Unheld>> = BTreeMap::new();
    for unheld in look.unheld.iter().filter(|unheld| !verdict.sites.contains(&unheld.site)) {
        let Some(site) = observed.site(unheld.site).filter(|site| site.kind() == SiteKind::Native) else { continue };
        // Objects have small native parts that the walk does not follow. They go when their holder does.
        let is_bookkeeping = is_torch(&site.library) || unheld.resident < observed.thresholds().growth / 2;
        if !(is_bookkeeping && observed.place_of(site.id).is_some_and(|place| verdict.places.contains(&place))) {
            by_library.entry((Device(site.device), &site.library)).or_default().push(unheld);
        }
    }
    for ((device, library), unheld) in by_library {
        let Some(growing) = Growing::among(observed, look, unheld.into_iter()) else { continue };
        let Some(severity) = growth::severity(observed, device, growing.grown) else { continue };
        let library = if library.is_empty() { "generated code" } else { library };
        let mut finding = growing.finding(
            observed,
            if device == Device::HOST { &CAUSE } else { &foreign_gpu_memory::CAUSE },
            severity,
            device,
        );
        match device {
            Device::HOST => explain(&mut finding, library, growing.members[0]),
            _ => foreign_gpu_memory::explain(&mut finding, library),
        }
        verdict.add(observed, finding, growing.sites());
    }
}

fn explain(finding: &mut Finding, library: &str, largest: &Unheld) {
    finding.summary += &format!(", in {library}");
    for (depth, frame) in largest.native_stack.iter().enumerate() {
        let file = Some(memwhy_record::file_name(&frame.library_path))
            .filter(|name| !name.is_empty())
            .unwrap_or("the executable");
        let function = if frame.function.is_empty() { format!("{:#x}", frame.address) } else { frame.function.clone() };
        finding.prove(if depth == 0 { "native" } else { "from" }, format!("{function} in {file}"));
    }
    let call = if largest.mapped { "mmap" } else { "malloc" };
    finding.why = format!(
        "{library} takes this memory with `{call}` and does not give it back. No Python object was found to own it."
    );
    finding.fix = format!(
        "Check whether this call makes something that has to be closed or released, or fills a cache that can be bounded. If \
         not, it is a leak in {library}: try another version, and report it. Meanwhile a worker process that is replaced now and then contains it."
    );
}
