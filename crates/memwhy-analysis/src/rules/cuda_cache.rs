use memwhy_record::{Device, Region, cache};
use memwhy_report::units::bytes;
use memwhy_report::{Cause, Severity};

use super::{Detector, Rule};
use crate::attribution::{Found, Verdict};
use crate::evidence::Observed;

pub static CAUSE: Cause = Cause {
    name: "cuda-cache",
    mechanism: "Note: PyTorch keeps free blocks, which nvidia-smi counts.",
    page: "\
Asking the driver for memory is slow, so PyTorch keeps what it has freed and uses it again. nvidia-smi counts it,
`torch.cuda.memory_reserved()` counts it, and `torch.cuda.memory_allocated()` does not. It is no leak, and PyTorch gives it
up by itself before it runs out.

## How memwhy decides

The allocator's free blocks are 256 MiB and a fifth of the process's GPU memory at the last look.

## What to change

Nothing, unless another process needs the room. Then `torch.cuda.empty_cache()` gives back the releasable part. Free space
in a segment that also has live blocks is stranded, and a CUDA graph keeps its pool for as long as it exists.
",
};

pub(super) static RULE: Rule = Rule { cause: &CAUSE, detectors: &[Detector::Process(detect)] };

fn detect(observed: &Observed, _: &Verdict) -> Vec<Found> {
    let mut found = Vec::new();
    let Some(look) = observed.last_look() else { return found };
    for gpu in look.gpus.iter().filter(|gpu| !observed.ran_out_on(Device(gpu.device))) {
        let parts = || gpu.parts.iter().filter(|part| part.region() == Region::Cache);
        let (device, cached) = (Device(gpu.device), parts().map(|part| part.bytes).sum());
        if observed.is_waste(cached, observed.total_on(device, look)) {
            let releasable = parts().find(|part| part.label == cache::RELEASABLE).map_or(0, |part| part.bytes);
            let mut finding = observed.finding(&CAUSE, Severity::Note, device, cached);
            finding.summary = format!("{} on {device} is free blocks that PyTorch keeps for reuse", bytes(cached));
            finding.why = "nvidia-smi counts them and `memory_allocated()` does not. It is no leak.".to_owned();
            finding.fix = format!(
                "Nothing, unless another process needs the room: `torch.cuda.empty_cache()` would give back {}.",
                bytes(releasable)
            );
            found.push(finding.into());
        }
    }
    found
}
