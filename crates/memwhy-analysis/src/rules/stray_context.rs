use memwhy_record::{Device, GpuCensus};
use memwhy_report::units::{MIB, bytes};
use memwhy_report::{Cause, Severity};

use super::{Detector, Rule};
use crate::attribution::{Found, Verdict};
use crate::evidence::Observed;

pub static CAUSE: Cause = Cause {
    name: "stray-context",
    mechanism: "A process has a context on a GPU where it has no tensors.",
    page: "\
Any CUDA call that names no device goes to the current one, which is `cuda:0` until it is set. In a distributed job, each
rank that makes one such call keeps a context of some hundreds of MiB on the first GPU, which then runs out before the others.

## How memwhy decides

The process has a context on a GPU with next to no tensors, and works on another. Where NVML has no figure for the
process, as in many containers, the size is not known and the finding is a note.

## What to change

- Call `torch.cuda.set_device(local_rank)` before anything else that touches CUDA.
- Give `torch.load` a `map_location`, since tensors go back to the device that they were saved from.
- Or give each process only its own GPU with `CUDA_VISIBLE_DEVICES`.
",
};

pub(super) static RULE: Rule = Rule { cause: &CAUSE, detectors: &[Detector::Process(detect)] };

fn detect(observed: &Observed, _: &Verdict) -> Vec<Found> {
    let mut found = Vec::new();
    let Some(look) = observed.last_look_at_work() else { return found };
    let in_use = |gpu: &GpuCensus| {
        gpu.parts
            .iter()
            .filter(|part| part.region() != memwhy_record::Region::Cache)
            .map(|part| part.bytes)
            .sum::<u64>()
    };
    let ever_used = |device: u32| {
        observed.process.looks.iter().flat_map(|look| &look.gpus).any(|gpu| gpu.device == device && in_use(gpu) >= MIB)
    };
    let Some(own) = look.gpus.iter().find(|gpu| ever_used(gpu.device)) else { return found };
    for gpu in look.gpus.iter().filter(|gpu| !ever_used(gpu.device)) {
        let size = gpu.reported.unwrap_or(0);
        let (device, own) = (Device(gpu.device), Device(own.device));
        let mut finding = observed.finding(
            &CAUSE,
            if observed.is_waste(size, size) { Severity::Problem } else { Severity::Note },
            device,
            size,
        );
        finding.summary = match gpu.reported {
            Some(size) => format!("{} on {device} is the CUDA context of a process that works on {own}", bytes(size)),
            None => format!(
                "a process that works on {own} has a context on {device} too, of a size that NVML does not give"
            ),
        };
        finding.why =
            "A CUDA call was made while that was the current device, and a context lasts as long as its process."
                .to_owned();
        finding.fix = format!(
            "Call `torch.cuda.set_device(\"{own}\")` before anything else that touches CUDA, and give `torch.load` a `map_location`."
        );
        found.push(finding.into());
    }
    found
}
