mod autocast;
mod compiled;
mod cuda_graphs;

use std::collections::BTreeSet;

use memwhy_record::{Device, Look, Region, SiteBytes, SiteKind, Unheld};
use memwhy_report::units::bytes;
use memwhy_report::{Cause, Finding, Severity};

use super::{Detector, Rule};
use crate::attribution::{Found, Verdict, describe_growth, is_users};
use crate::evidence::{Observed, peaks};
use crate::growth::{self, Course, Decision};
use crate::libraries::native_caches::{self, NativeCache};

pub static CAUSE: Cause = Cause {
    name: "native-cache",
    mechanism: "A known native cache grows with each new shape or event.",
    page: "\
PyTorch's libraries prepare something for each shape of input that they meet, and keep it: oneDNN a primitive, cuDNN an
execution plan, cuFFT a plan with its workspace. With inputs of ever new sizes, those come to gigabytes before their limits
are reached. The profiler likewise keeps every event that it has recorded, `torch.compile` every variant that it has
compiled, and an open `autocast` block a cast of every weight that it has met.

## How memwhy decides

Memory that no Python object holds has piled up, and the native functions that allocated it, or their library, are those of one of
these caches. In RAM, such small blocks also keep malloc from giving back what is freed around them, and that counts in the
finding's bytes and in its growth, which can go on once the cache is full. For cuFFT, so does what the driver takes for each plan.

Compiled variants are all that the compiler allocated and kept, once one holder of its objects is seen to grow. They are only a note
while no function has more than eight, which is the compiler's own default limit. CUDA graphs count from eight, if new ones were still
being captured in the second half of the work. Autocast's casts are tensors from a model's pass that pile up while a block is open.

## What to change

| Cache | Bound |
| --- | --- |
| oneDNN | `ONEDNN_PRIMITIVE_CACHE_CAPACITY=0` and `LRU_CACHE_CAPACITY=1` |
| cuDNN | `TORCH_CUDNN_V8_API_LRU_CACHE_LIMIT`, which is 10,000 by default |
| cuFFT | `torch.backends.cuda.cufft_plan_cache[0].max_size`, which is 4,096 by default |
| The profiler | `schedule=torch.profiler.schedule(...)`, with `repeat=1` |
| `torch.compile` | `dynamic=True`; `torch.compiler.reset()` between models |
| CUDA graphs | One `pool=` for all; `torch._inductor.config.triton.cudagraph_skip_dynamic_graphs` |
| Autocast | A block around each forward pass, not around the loop; or `cache_enabled=False` |

A bound costs the time to prepare each shape again. Padding the inputs to a few sizes saves both.
",
};

pub(super) static RULE: Rule = Rule {
    cause: &CAUSE,
    detectors: &[
        Detector::BeforeHolders(autocast::detect),
        Detector::Holder(compiled::RULE),
        Detector::Process(detect),
        Detector::Process(cuda_graphs::detect),
    ],
};

fn detect(observed: &Observed, verdict: &Verdict) -> Vec<Found> {
    native_caches::ALL.iter().filter_map(|cache| find(observed, verdict, cache)).collect()
}

fn find(observed: &Observed, verdict: &Verdict, cache: &NativeCache) -> Option<Found> {
    let is_its = |unheld: &Unheld| observed.site(unheld.site).is_some_and(|site| cache.owns(site, unheld));
    let size_at = |look: &Look| look.unheld.iter().filter(|it| is_its(it)).map(|it| it.resident).sum::<u64>();
    let look = observed.walks().max_by_key(|look| size_at(look))?;
    let sites: BTreeSet<u32> =
        observed.walks().flat_map(|look| &look.unheld).filter(|it| is_its(it)).map(|it| it.site).collect();
    let parts = || verdict.unheld.iter().filter(|part| sites.contains(&part.unheld.site));
    let device = Device(observed.site(parts().next()?.unheld.site)?.device);
    let rising: Vec<&Decision> =
        parts().map(|part| &part.decision).filter(|it| !matches!(it.course, Course::Still)).collect();
    let (own, threshold) = (size_at(look), observed.thresholds().growth);
    // A model with one shape has a few of them too, made at once. Events are copied in one go as the profiler stops.
    if rising.is_empty() || 2 * own < threshold {
        return None;
    }
    let around = if device == Device::HOST {
        idle_heap(observed, look)
    } else {
        growth::context_rise(observed).map_or(0, |it| it.bytes)
    };
    let is_growing = rising.iter().any(|it| it.growing().is_some())
        || device == Device::HOST && growth::rises_with_its_heap(observed, &sites);
    let is_problem =
        observed.is_waste(own + around, observed.total_on(device, look)) || own + around >= threshold && is_growing;
    let mut finding =
        observed.finding(&CAUSE, if is_problem { Severity::Problem } else { Severity::Note }, device, own + around);
    let resident = || parts().map(|part| SiteBytes { site: part.unheld.site, bytes: part.decision.largest });
    finding.allocated_at = observed.main_place(resident());
    finding.kept_at = finding.allocated_at.clone().filter(is_users);
    finding.library = observed.site(parts().next()?.unheld.site).map(|site| site.library_name().to_owned());
    describe_growth(observed, &mut finding, &parts().map(|part| &part.decision).collect::<Vec<_>>());
    explain(&mut finding, cache, around);
    // Too few bytes at one site to have their stack named are most likely the same cache's.
    let is_alike = |id: u32| {
        observed.site(id).is_some_and(|site| {
            Some(site.library_name()) == finding.library.as_deref() && site.kind() == SiteKind::Native
        })
    };
    let unnamed =
        verdict.unheld.iter().filter(|part| part.unheld.native_stack.is_empty() && is_alike(part.unheld.site));
    let claimed = resident().chain(unnamed.map(|part| part.site_bytes()));
    // Much of a primitive is never touched, and the books go by what was asked for.
    let asked = |site: SiteBytes| {
        look.site_bytes.iter().find(|it| it.site == site.site && it.bytes > site.bytes).cloned().unwrap_or(site)
    };
    Some(Found { sites: claimed.map(asked).collect(), finding })
}

/// The freed heap beyond what each step's tensors fill again.
fn idle_heap(observed: &Observed, look: &Look) -> u64 {
    let peak = peaks::highest_by(observed, Device::HOST, f64::INFINITY).map_or(0, |peak| peak.bytes);
    look.resident_in(Region::AllocatorFree)
        .saturating_sub(peak.saturating_sub(look.resident_in(Region::Tensors) + look.resident_in(Region::Arrays)))
}

fn explain(finding: &mut Finding, cache: &NativeCache, around: u64) {
    finding.summary += &format!(", in {}", cache.contents);
    if 10 * around >= finding.bytes {
        let what = if finding.device == Device::HOST {
            "freed heap that they keep from going back"
        } else {
            "that the driver takes for them"
        };
        finding.prove(
            "includes",
            format!("{} {}{what}", bytes(around), if finding.device == Device::HOST { "of " } else { "" }),
        );
    }
    (finding.why, finding.fix) = (cache.why.to_owned(), cache.fix.to_owned());
}
