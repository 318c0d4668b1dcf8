use memwhy_record::{Device, Region, cache};
use memwhy_report::units::bytes;
use memwhy_report::{Cause, Severity};

use super::{Detector, Rule, cuda_graph_pool, cuda_streams, native_cache};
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

The allocator's free blocks are 256 MiB and a fifth of the process's GPU memory at the last heap walk. What goes only because
`main()` has returned does not count.

## What to change

Nothing, unless another process needs the room. Then `torch.cuda.empty_cache()` gives back the releasable part. Free space
in a segment that also has live blocks is stranded, and a CUDA graph keeps its pool for as long as it exists.
",
};

pub(super) static RULE: Rule = Rule { cause: &CAUSE, detectors: &[Detector::Process(detect)] };

fn detect(observed: &Observed, verdict: &Verdict) -> Vec<Found> {
    let mut found = Vec::new();
    let Some(look) = observed.last_look_at_work() else { return found };
    for gpu in look.gpus.iter().filter(|gpu| !observed.ran_out_on(Device(gpu.device))) {
        let (device, cached) = (Device(gpu.device), gpu.bytes_in(Region::Cache, None));
        let has_own_cause = [&cuda_streams::CAUSE, &cuda_graph_pool::CAUSE, &native_cache::CAUSE];
        let others =
            verdict.findings.iter().filter(|other| other.device == device && has_own_cause.contains(&other.cause));
        if observed
            .is_waste(cached.saturating_sub(others.map(|other| other.bytes).sum()), observed.total_on(device, look))
        {
            let [releasable, pools] =
                [cache::RELEASABLE, cache::GRAPH_POOLS].map(|label| gpu.bytes_in(Region::Cache, Some(label)));
            let mut finding = observed.finding(&CAUSE, Severity::Note, device, cached);
            finding.summary = format!("{} on {device} is in free blocks that PyTorch keeps for reuse", bytes(cached));
            finding.why = "nvidia-smi counts them and `memory_allocated()` does not. It is no leak.".to_owned();
            if 10 * pools >= cached {
                finding.why += &format!(" CUDA graphs need {} of it for their replays.", bytes(pools));
            }
            finding.fix = format!(
                "No change is needed, unless another process needs the room: `torch.cuda.empty_cache()` would give back {}.",
                bytes(releasable)
            );
            found.push(finding.into());
        }
    }
    found
}
