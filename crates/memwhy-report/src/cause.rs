//! Causes. Each is defined beside the rule that detects it.

use serde::{Serialize, Serializer};

/// A mechanism by which memory is held or wasted.
#[derive(Debug)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(as = "String"))]
pub struct Cause {
    pub name: &'static str,
    /// One sentence.
    pub mechanism: &'static str,
    /// The rest of its page, in Markdown.
    pub page: &'static str,
}

impl Serialize for Cause {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(self.name)
    }
}

impl PartialEq for Cause {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// It is here because both a run and `doctor` can detect it.
pub static EAGER_MODULE_LOADING: Cause = Cause {
    name: "eager-module-loading",
    mechanism: "CUDA loads every kernel up front.",
    page: "\
PyTorch, cuBLAS and cuDNN ship tens of thousands of kernels. Loading them all takes gigabytes of RAM and much of a
gigabyte on the GPU, in each process. Lazy loading takes only those that run. It exists from CUDA 11.7, saves RAM
from 11.8, and is the default on Linux from 12.2.

## How memwhy decides

It asks the driver which mode it is in, since an unset `CUDA_MODULE_LOADING` says nothing, and reads the CUDA version that
PyTorch was built with. The bytes are what starting CUDA took, less 100 MiB a stage, which is about what lazy loading takes.

## What to change

- Set `CUDA_MODULE_LOADING=LAZY`.
- If PyTorch was built for a CUDA older than 11.8, upgrade it: the variable does little or nothing there.
",
};
