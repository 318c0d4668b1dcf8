use memwhy_record::{Device, Look, SiteBytes, SiteKind};
use memwhy_report::units::bytes;
use memwhy_report::{Cause, Severity};

use super::{Detector, Rule};
use crate::attribution::{Found, Verdict};
use crate::evidence::{Observed, majority};

pub static CAUSE: Cause = Cause {
    name: "pinned-cache",
    mechanism: "Pinned (page-locked) blocks of RAM are rounded up, in use or not, and kept.",
    page: "\
PyTorch rounds each pinned tensor up to a power of two, and keeps the block when the tensor is freed. Tensors of many sizes
leave a block of each size behind. The pages cannot be swapped out, and `torch.cuda.empty_cache()` does not free them.

## How memwhy decides

It sees the driver's page-locked allocations, and counts those that no tensor is using at the last heap walk. If the model was
still being run, or a library pinned them, they may be in use at every step, and the finding is only a note. What blocks in use have beyond their tensors
is a finding of its own: a problem if your own code pinned them, and else a note.

## What to change

- Pin only what is copied again and again, and reuse one staging buffer with `copy_`.
- For large tensors that stay pinned, such as offloaded weights, pin them in place, at their own size:
  `torch.cuda.cudart().cudaHostRegister(tensor.data_ptr(), tensor.nbytes, 0)`.
- For a DataLoader, lower `prefetch_factor` or `num_workers`, or turn `pin_memory` off.
- `torch._C._host_emptyCache()` gives the free blocks back. Recent releases have a public call for it in `torch.accelerator`.
- In torch 2.16, `pinned_max_round_threshold_mb` and `pinned_max_cached_size_mb` in `PYTORCH_ALLOC_CONF` stop large blocks from
  being rounded up and kept.
",
};

pub(super) static RULE: Rule =
    Rule { cause: &CAUSE, detectors: &[Detector::Process(detect), Detector::Process(rounded_up)] };

/// Whose code asked for the pinning.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    User,
    Loader,
    Library,
}

fn pinned_by(observed: &Observed, sites: &[SiteBytes]) -> Owner {
    let owner = |site: u32| match observed.site(site).and_then(|it| it.frames.first()) {
        _ if observed.is_pinned_by_loader(site) => Owner::Loader,
        Some(frame) if !frame.own => Owner::Library,
        _ => Owner::User,
    };
    majority(sites.iter().map(|it| (owner(it.site), it.bytes))).unwrap_or(Owner::User)
}

fn detect(observed: &Observed, _: &Verdict) -> Vec<Found> {
    let idle_at = |look: &Look| -> Vec<SiteBytes> {
        let pinned = look.unheld.iter().filter(|unheld| {
            observed.site(unheld.site).is_some_and(|site| site.kind() == SiteKind::Pinned && site.is_pytorchs())
        });
        pinned.map(|unheld| SiteBytes { site: unheld.site, bytes: unheld.resident }).collect()
    };
    let Some(look) = observed.last_look_at_work() else { return Vec::new() };
    let sites = idle_at(look);
    let idle: u64 = sites.iter().map(|site| site.bytes).sum();
    if !observed.is_waste(idle, observed.total_on(Device::HOST, look)) {
        return Vec::new();
    }
    // Reuse of a cached block cannot be seen, but a library or a model at work suggests it.
    let may_be_reused = (pinned_by(observed, &sites) != Owner::User || observed.model_ran_lately())
        && !observed.ran_out_on(Device::HOST);
    let mut finding =
        observed.finding(&CAUSE, if may_be_reused { Severity::Note } else { Severity::Problem }, Device::HOST, idle);
    finding.summary = format!("{} of RAM is in pinned (page-locked) blocks that no tensor is using", bytes(idle));
    finding.allocated_at = observed.main_place(sites);
    finding.why = "PyTorch rounds each pinned tensor up to a power of two and keeps the block for reuse; `empty_cache()` does not free these.".to_owned();
    finding.fix = "Leave out `pin_memory` for what is copied once, or reuse one pinned buffer with `copy_`. For a DataLoader, lower `prefetch_factor`.".to_owned();
    vec![finding.into()]
}

fn rounded_up(observed: &Observed, _: &Verdict) -> Vec<Found> {
    let Some(look) = observed.last_look_at_work() else { return Vec::new() };
    let rounding: u64 = look.pinned_rounding.iter().map(|site| site.bytes).sum();
    if !observed.is_waste(rounding, observed.total_on(Device::HOST, look)) {
        return Vec::new();
    }
    let (severity, fix) = match pinned_by(observed, &look.pinned_rounding) {
        Owner::Library => (
            Severity::Note,
            "A library pins these, as for offloading, so no change is needed while they fit. To need less, turn its `pin_memory` \
             setting off, which makes the copies slower.",
        ),
        Owner::Loader => (
            Severity::Note,
            "These are a DataLoader's batches, so no change is needed while they fit. To need less, lower `prefetch_factor` or \
             `num_workers`, or turn `pin_memory` off.",
        ),
        Owner::User => (
            Severity::Problem,
            "Instead of `pin_memory()`, pin each tensor in place with `torch.cuda.cudart().cudaHostRegister(tensor.data_ptr(), \
             tensor.nbytes, 0)`, and call `cudaHostUnregister` on it before it is freed.",
        ),
    };
    let mut finding = observed.finding(&CAUSE, severity, Device::HOST, rounding);
    finding.summary = format!("{} of RAM is wasted on rounding up pinned (page-locked) tensors", bytes(rounding));
    finding.allocated_at = observed.main_place(look.pinned_rounding.iter().cloned());
    finding.why = "PyTorch gives each pinned tensor a block of the next power of two, all of it resident.".to_owned();
    finding.fix = fix.to_owned();
    vec![finding.into()]
}
