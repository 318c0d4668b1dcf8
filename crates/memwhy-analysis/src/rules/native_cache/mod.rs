mod autocast;
mod compiled;
mod cuda_graphs;
mod native_libraries;
mod parquet_scans;

use memwhy_report::Cause;

use super::{Detector, Rule};

pub static CAUSE: Cause = Cause {
    name: "native-cache",
    mechanism: "A known native cache grows with each new shape or event.",
    page: "\
PyTorch's libraries prepare something for each shape of input that they meet, and keep it: oneDNN a primitive, cuDNN an
execution plan, cuFFT a plan with its workspace. With inputs of ever new sizes, those come to gigabytes before their limits
are reached. The profiler likewise keeps every event that it has recorded, `torch.compile` every variant that it has
compiled, an open `autocast` block a cast of every weight that it has met, and Arrow's Parquet reader what it has read.

## How memwhy decides

Memory that no Python object holds has piled up, and the native functions that allocated it, or their library, are those of one of
these caches. In RAM, such small blocks also keep malloc from giving back what is freed around them, and that counts in the
finding's bytes and in its growth, which can go on once the cache is full. For cuFFT, so does what the driver takes for each plan.
A cache that has gained no entry for half of the work has met every shape. That is only a note while it fits and is under half
of the total, and so is a large cache that was not seen to rise step by step.

Compiled variants are all that the compiler allocated and kept, once one holder of its objects is seen to grow. They are only a note
while no function has more than eight, which is the compiler's own default limit. CUDA graphs count from eight, if new ones were still
being captured in the second half of the work. Autocast's casts are tensors from a model's pass that pile up while a block is open.
The reader's buffers are what Arrow gained, beyond the program's own tables, while a `for` loop ran over its batches. The file bounds
them, so they are a note unless the memory ran out.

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
| Arrow's Parquet reader | `ParquetFile(path, pre_buffer=False).iter_batches()` |

A bound costs the time to prepare each shape again. Padding the inputs to a few sizes saves both.
",
};

pub(super) static RULE: Rule = Rule {
    cause: &CAUSE,
    detectors: &[
        Detector::BeforeHolders(autocast::detect),
        Detector::Holder(compiled::RULE),
        Detector::Process(native_libraries::detect),
        Detector::Process(cuda_graphs::detect),
        Detector::Process(parquet_scans::detect),
    ],
};
