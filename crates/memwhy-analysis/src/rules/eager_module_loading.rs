use memwhy_record::Device;
use memwhy_report::units::{MIB, bytes};
use memwhy_report::{EAGER_MODULE_LOADING as CAUSE, Severity};

use super::{Detector, Rule, cuda_runtime};
use crate::attribution::{Found, Verdict};
use crate::evidence::Observed;

pub(super) static RULE: Rule = Rule { cause: &CAUSE, detectors: &[Detector::Process(detect)] };

const LAZY_COST_PER_STAGE: u64 = 100 * MIB;
const FIRST_TO_SAVE_HOST_MEMORY: (u32, u32) = (11, 8);

fn detect(observed: &Observed, verdict: &Verdict) -> Vec<Found> {
    let Some(setup) = &observed.process.cuda else { return Vec::new() };
    let mut numbers = setup.build_version.split('.').map(|number| number.parse::<u32>().ok());
    let is_old_build =
        numbers.next().flatten().zip(numbers.next().flatten()).is_some_and(|build| build < FIRST_TO_SAVE_HOST_MEMORY);
    let excess: u64 =
        cuda_runtime::costs(observed, verdict).iter().map(|cost| cost.host.saturating_sub(LAZY_COST_PER_STAGE)).sum();
    if setup.loads_lazily && !is_old_build || excess < observed.thresholds().growth {
        return Vec::new();
    }
    let total = observed.last_look_at_work().map_or(0, |look| observed.total_on(Device::HOST, look));
    let severity = if observed.is_waste(excess, total) { Severity::Problem } else { Severity::Note };
    let mut finding = observed.finding(&CAUSE, severity, Device::HOST, excess);
    finding.summary =
        format!("about {} of RAM holds GPU kernels that were loaded whether or not they run", bytes(excess));
    let driver = setup.driver_release();
    (finding.why, finding.fix) = if is_old_build {
        (
            format!(
                "This PyTorch was built for CUDA {}, and loading kernels on demand saves RAM only from 11.8.",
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
    vec![finding.into()]
}
