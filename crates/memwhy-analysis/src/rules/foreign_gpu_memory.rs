use memwhy_record::{Device, Site, SiteKind};
use memwhy_report::{Cause, Finding};

use super::{Detector, Rule};
use crate::attribution::{Found, Verdict, growing_unheld};
use crate::evidence::Observed;

pub static CAUSE: Cause = Cause {
    name: "foreign-gpu-memory",
    mechanism: "GPU memory grows outside PyTorch's allocator.",
    page: "\
Another library in the process, such as CuPy, JAX or an inference engine, takes memory from the CUDA driver itself.
nvidia-smi climbs while `torch.cuda.memory_reserved()` stays flat, and `torch.cuda.empty_cache()` does nothing.

## How memwhy decides

It sees each library's calls to the driver's allocation functions, with the Python line behind them, and reports a library
whose live blocks keep growing. That includes the virtual memory functions, which NCCL uses, but not managed memory.

## What to change

- Drop that library's arrays or handles once they have been used.
- Empty or bound its own cache. For CuPy, that is `cupy.get_default_memory_pool().free_all_blocks()` and `set_limit`.
",
};

pub(super) static RULE: Rule = Rule { cause: &CAUSE, detectors: &[Detector::Process(detect)] };

fn detect(observed: &Observed, verdict: &Verdict) -> Vec<Found> {
    growing_unheld(observed, verdict, &CAUSE, library_on_gpu, |finding, library, _| explain(finding, library))
}

fn library_on_gpu(site: &Site) -> Option<&str> {
    (site.kind() == SiteKind::Native && site.device != Device::HOST.0).then(|| site.library_name())
}

fn explain(finding: &mut Finding, library: &str) {
    finding.summary += &format!(", in {library}");
    finding.why = format!(
        "{library} takes this from the CUDA driver itself, so PyTorch's counters do not show it and `empty_cache()` cannot free it."
    );
    finding.fix =
        "Drop what this line makes once it has been used, and empty or bound that library's own cache.".to_owned();
    if library.starts_with("cupy") {
        finding.fix +=
            " For CuPy, `cupy.get_default_memory_pool().free_all_blocks()` gives back what is no longer referred to.";
    }
}
