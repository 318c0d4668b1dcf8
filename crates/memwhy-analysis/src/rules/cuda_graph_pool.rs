use memwhy_record::{Device, GpuCensus, Region, Role, cache};
use memwhy_report::{Cause, Severity};

use super::{Detector, Rule};
use crate::attribution::{Found, Verdict, size_and_place};
use crate::evidence::{ANY_WORK, Observed};

pub static CAUSE: Cause = Cause {
    name: "cuda-graph-pool",
    mechanism: "A CUDA graph's pool outlives the model that it served.",
    page: "\
A CUDA graph replays fixed addresses, so all that it used while it was captured stays reserved for as long as it exists.
`torch.cuda.empty_cache()` cannot give that back. `torch.compile(mode=\"reduce-overhead\")` keeps its graphs after the model is deleted.

## How memwhy decides

At the last heap walk, graphs' pools have 256 MiB and a fifth of the total free, and no graph was replayed in the last fifth of the
program's work. It is a problem if no weights are left on the GPU, and otherwise a note.

## What to change

- For `torch.compile`, call `torch.compiler.reset()` once the model is gone.
- For your own `torch.cuda.CUDAGraph`, delete it and its output tensors.
- Then `torch.cuda.empty_cache()` gives the pool back.
",
};

pub(super) static RULE: Rule = Rule { cause: &CAUSE, detectors: &[Detector::Process(detect)] };

/// Work must have gone on for this many ticks since the last replay.
const FEWEST_TICKS: u64 = 5;

fn detect(observed: &Observed, _: &Verdict) -> Vec<Found> {
    let ticks = &observed.process.ticks;
    let (Some(look), Some(graphs)) = (observed.last_look_at_work(), ticks.last().and_then(|tick| tick.graphs)) else {
        return Vec::new();
    };
    let last_replay =
        ticks.iter().position(|tick| tick.graphs.is_some_and(|it| it.replays == graphs.replays)).unwrap_or(0);
    let busy = observed.busy_ticks(ANY_WORK);
    let is_idle = graphs.replays > 0 && busy.since(last_replay) >= FEWEST_TICKS.max(busy.total() / 5);
    let explain = |gpu: &GpuCensus| {
        let (device, pools) = (Device(gpu.device), gpu.bytes_in(Region::Cache, Some(cache::GRAPH_POOLS)));
        (is_idle && observed.is_waste(pools, observed.total_on(device, look))).then_some(())?;
        let has_weights = gpu.bytes_in(Region::Tensors, Some(Role::Parameters.label())) > 0;
        let mut finding =
            observed.finding(&CAUSE, if has_weights { Severity::Note } else { Severity::Problem }, device, pools);
        finding.summary =
            format!("{} is reserved for CUDA graphs that are no longer replayed", size_and_place(&finding));
        finding.why =
            "A graph keeps all that it used for as long as it exists, and `empty_cache()` cannot free that.".to_owned();
        finding.fix = "Delete each `torch.cuda.CUDAGraph` with its outputs or, for `torch.compile`, call `torch.compiler.reset()`. Then \
            call `torch.cuda.empty_cache()`."
            .to_owned();
        Some(finding.into())
    };
    look.gpus.iter().filter_map(explain).collect()
}
