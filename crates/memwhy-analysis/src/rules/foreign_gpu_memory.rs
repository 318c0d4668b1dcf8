use memwhy_record::{Device, Region, Site, SiteBytes, SiteKind};
use memwhy_report::units::bytes;
use memwhy_report::{Cause, Finding};

use super::{Detector, Rule};
use crate::attribution::{Found, Verdict, growing_unheld};
use crate::evidence::Observed;
use crate::libraries::gpu_pools::{NCCL_ADVICE, advice, mechanism};
use crate::step::{Room, Step};

pub static CAUSE: Cause = Cause {
    name: "foreign-gpu-memory",
    mechanism: "GPU memory outside PyTorch's allocator grows, or takes the room that PyTorch needed.",
    page: "\
Another library in the process, such as CuPy, JAX or an inference engine, takes memory from the CUDA driver itself.
nvidia-smi climbs while `torch.cuda.memory_reserved()` stays flat, and `torch.cuda.empty_cache()` does nothing.

## How memwhy decides

It sees each library's calls to the driver's allocation functions, with the Python line behind them, and reports a library
whose live blocks keep growing. That includes the virtual memory functions, which NCCL uses, but not managed memory.

After an out-of-memory error it also reports libraries that had a twentieth of the card or more, growing or not, unless the
limit was a cap on PyTorch's own share.

## What to change

- Drop that library's arrays or handles once they have been used.
- Empty or bound its own cache. For CuPy, that is `cupy.get_default_memory_pool().free_all_blocks()` and `set_limit`.
- JAX takes three quarters of the card at its first use, unless `XLA_PYTHON_CLIENT_PREALLOCATE=false`. TensorFlow takes nearly
  all, unless `TF_FORCE_GPU_ALLOW_GROWTH=true`.
",
};

pub(super) static RULE: Rule =
    Rule { cause: &CAUSE, detectors: &[Detector::Process(detect), Detector::Process(took_the_room)] };

fn detect(observed: &Observed, verdict: &Verdict) -> Vec<Found> {
    growing_unheld(observed, verdict, &CAUSE, library_on_gpu, |finding, library, _| explain(finding, library))
}

fn took_the_room(observed: &Observed, verdict: &Verdict) -> Vec<Found> {
    let Some((failure, look, gpu)) = observed.gpu_post_mortem() else { return Vec::new() };
    let device = Device(gpu.device);
    let largest = gpu.parts.iter().filter(|part| part.region() == Region::Foreign).max_by_key(|part| part.bytes);
    let Some((room, largest)) = Room::of_gpu(observed, device).zip(largest) else { return Vec::new() };
    let (taken, step, library) = (room.other_libraries, Step::of(observed, device), largest.label.as_str());
    let is_reported = verdict.findings.iter().any(|other| other.device == device && *other.cause == CAUSE);
    let is_its = |site: &SiteBytes| observed.site(site.site).is_some_and(|site| library_on_gpu(site) == Some(library));
    let sites: Vec<SiteBytes> = observed.sites_at(look.time).filter(is_its).collect();
    // A job cannot do without NCCL or cuDNN, so they are to blame only for far more than they usually take.
    let least = room.whole() / if Site::is_gpu_runtime(library) { 5 } else { 20 };
    if taken < least || is_reported || step.is_none() && !room.would_grant(failure.bytes, taken) {
        return Vec::new();
    }
    let mut finding = observed.finding(&CAUSE, observed.severity_of_running_out(), device, taken);
    finding.summary =
        format!("{library} had {} of {device}'s {} when PyTorch ran out", bytes(largest.bytes), bytes(room.whole()));
    (finding.library, finding.allocated_at) = (Some(library.to_owned()), observed.main_place(sites.iter().cloned()));
    finding.why = mechanism(library);
    finding.fix = advice(library)
        .or(library.contains("nccl").then_some(NCCL_ADVICE))
        .unwrap_or("Bound that library's pool or cache, free what it no longer needs, or give it another GPU.")
        .to_owned();
    step.inspect(|step| step.add_figures(&mut finding));
    vec![Found { finding, sites }]
}

fn library_on_gpu(site: &Site) -> Option<&str> {
    (site.kind() == SiteKind::Native && site.device != Device::HOST.0).then(|| site.library_name())
}

fn explain(finding: &mut Finding, library: &str) {
    finding.summary += &format!(", in {library}");
    finding.why = mechanism(library);
    finding.fix =
        "Drop what this line makes once it has been used, and empty or bound that library's own cache.".to_owned();
    finding.fix.extend(advice(library).map(|advice| format!(" {advice}")));
}
