use memwhy_record::Device;

use super::{Cause, Verdict, cuda_runtime};
use crate::Severity;
use crate::observed::Observed;
use crate::units::{MIB, bytes};

pub static CAUSE: Cause = Cause {
    name: "eager-module-loading",
    mechanism: "CUDA loads every kernel up front.",
    page: "\
PyTorch, cuBLAS and cuDNN ship tens of thousands of kernels. Loading them all takes gigabytes of host RAM and much of a
gigabyte on the GPU, in each process. Lazy loading takes only those that run. It exists from CUDA 11.7, saves host memory
from 11.8, and is the default on Linux from 12.2.

## How memwhy decides

It asks the driver which mode it is in, since an unset `CUDA_MODULE_LOADING` says nothing, and reads the CUDA version that
PyTorch was built with. The bytes are what starting CUDA took, less 100 MiB a stage, which is about what lazy loading takes.

## What to change

- Set `CUDA_MODULE_LOADING=LAZY`.
- If PyTorch was built for a CUDA older than 11.8, upgrade it: the variable does little or nothing there.
",
};

const LAZY_COST_PER_STAGE: u64 = 100 * MIB;
const FIRST_TO_SAVE_HOST_MEMORY: (u32, u32) = (11, 8);

pub(super) fn detect(observed: &Observed, verdict: &mut Verdict) {
    let Some(setup) = &observed.process.cuda else { return };
    let mut numbers = setup.build_version.split('.').map(|number| number.parse::<u32>().ok());
    let is_old_build =
        numbers.next().flatten().zip(numbers.next().flatten()).is_some_and(|build| build < FIRST_TO_SAVE_HOST_MEMORY);
    let excess: u64 =
        cuda_runtime::costs(observed).iter().map(|cost| cost.host.saturating_sub(LAZY_COST_PER_STAGE)).sum();
    if setup.loads_lazily && !is_old_build || excess < observed.thresholds().growth {
        return;
    }
    let total = observed.last_look().map_or(0, |look| observed.total_on(Device::HOST, look));
    let severity = if observed.is_waste(excess, total) { Severity::Problem } else { Severity::Note };
    let mut finding = observed.finding(&CAUSE, severity, Device::HOST, excess);
    finding.summary =
        format!("about {} on the host is kernels that were loaded whether or not they run", bytes(excess));
    let driver = setup.driver_release();
    (finding.why, finding.fix) = if is_old_build {
        (
            format!(
                "This PyTorch was built for CUDA {}, and loading kernels on demand saves host memory only from 11.8.",
                setup.build_version
            ),
            "Upgrade to a PyTorch built for CUDA 11.8 or later.".to_owned(),
        )
    } else if driver < FIRST_TO_SAVE_HOST_MEMORY {
        (
            format!("The driver is that of CUDA {}.{}, too old to load kernels on demand.", driver.0, driver.1),
            "Upgrade the NVIDIA driver to 520 or later.".to_owned(),
        )
    } else {
        (
            "The driver says that it is in eager mode, in which each process loads every kernel of every library."
                .to_owned(),
            "Run with `CUDA_MODULE_LOADING=LAZY`.".to_owned(),
        )
    };
    verdict.findings.push(finding);
}
