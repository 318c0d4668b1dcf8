use memwhy_record::Device;
use memwhy_report::Cause;
use memwhy_report::units::{GIB, bytes};

use super::{Detector, Rule};
use crate::attribution::{Found, Verdict};
use crate::evidence::Observed;
use crate::step::{Room, Step};

pub static CAUSE: Cause = Cause {
    name: "other-processes",
    mechanism: "Other processes have the room on the GPU that this one lacked. Bytes are theirs.",
    page: "\
A card's memory is shared by all that use it: another user's job, a notebook that was left open, or the workers of an
earlier run that did not end.

## How memwhy decides

At an out-of-memory error, NVML shows that other processes have over a tenth of the card and over 1 GiB, and the limit that
was met is the card's own, not a cap. If the step would not have fitted on an empty card either, `peak` comes first.

## What to change

- End them. `nvidia-smi` lists them, though in a container only those of the same container.
- If they are the job's own ranks, give each its card with `torch.cuda.set_device(local_rank)`.
- Or choose another card, with `CUDA_VISIBLE_DEVICES`.
",
};

pub(super) static RULE: Rule = Rule { cause: &CAUSE, detectors: &[Detector::Process(detect)] };

fn detect(observed: &Observed, verdict: &Verdict) -> Vec<Found> {
    let Some((failure, _, gpu)) = observed.gpu_post_mortem() else { return Vec::new() };
    let device = Device(gpu.device);
    let Some(room) = Room::of_gpu(observed, device) else { return Vec::new() };
    let (taken, step) = (room.other_processes, Step::of(observed, device));
    let is_leak =
        verdict.findings.iter().any(|other| other.device == device && other.is_leak() && other.bytes >= failure.bytes);
    if taken <= GIB.max(room.whole() / 10) || is_leak || step.is_none() && !room.would_grant(failure.bytes, taken) {
        return Vec::new();
    }
    let mut finding = observed.finding(&CAUSE, observed.severity_of_running_out(), device, taken);
    finding.summary =
        format!("other processes had {} of {device}'s {} when it ran out", bytes(taken), bytes(room.whole()));
    finding.allocated_at = observed.place_of(failure.site);
    let outcome = match &step {
        Some(step) if step.shortfall() > taken => "though the step would not have fitted without them either",
        Some(step) if !step.is_rough() => "and without them the step should fit",
        _ => "and without them the request would have fitted",
    };
    finding.why = format!("Other processes had {} of the card, {outcome}.", bytes(taken));
    finding.fix = "End them or use another GPU; `nvidia-smi` lists them.".to_owned();
    let is_colleague = |other: Observed| {
        other.process.pid != finding.pid && other.process.sites.values().any(|site| site.device == device.0)
    };
    if observed.run.processes().any(is_colleague) {
        finding.fix = format!(
            "If this job's processes are meant to have a GPU each, call `torch.cuda.set_device(local_rank)` first and give `torch.load` a \
             `map_location`: several of them use {device}. If the processes are not this job's: {}",
            finding.fix
        );
    }
    step.inspect(|step| step.add_figures(&mut finding));
    vec![finding.into()]
}
