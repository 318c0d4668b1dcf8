//! What NCCL's kernels take: their code, which is loaded for its first communicator, and the stacks that the driver enlarges
//! as each is first launched. No allocation shows either, so the driver's overhead is measured around those calls.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use memwhy_record::Device;

use super::events::{self, MOST_DEVICES};
use super::overhead;
use crate::tracking::{self, TRACKER};

/// A reading takes a tenth of a millisecond or more, and a job makes hundreds of calls in each step.
const MEASURED_CALLS: u32 = 4;

static IN_KERNELS: [AtomicU64; MOST_DEVICES] = [const { AtomicU64::new(0) }; MOST_DEVICES];
/// Within a group, nothing is launched until its end.
static AWAITS_END_OF_GROUP: AtomicBool = AtomicBool::new(false);

/// `calls` counts those of one function.
pub fn calling<R>(calls: &AtomicU32, real: impl FnOnce() -> R) -> R {
    if calls.load(Relaxed) >= MEASURED_CALLS {
        return real();
    }
    calls.fetch_add(1, Relaxed);
    AWAITS_END_OF_GROUP.store(true, Relaxed);
    measured(real)
}

pub fn ending_group<R>(real: impl FnOnce() -> R) -> R {
    if AWAITS_END_OF_GROUP.swap(false, Relaxed) { measured(real) } else { real() }
}

fn measured<R>(real: impl FnOnce() -> R) -> R {
    let read = || tracking::harmlessly(|| events::is_driver_watched().then(overhead::on_each_gpu)).flatten();
    let before = read().unwrap_or_default();
    let result = real();
    for (device, after) in read().unwrap_or_default() {
        let before = before.iter().find(|it| it.0 == device).and_then(|it| it.1);
        let rise = after.zip(before).map_or(0, |(after, before)| after.saturating_sub(before));
        IN_KERNELS.get(device.0 as usize).inspect(|bytes| _ = bytes.fetch_add(rise, Relaxed));
    }
    result
}

pub fn in_kernels(device: Device) -> u64 {
    IN_KERNELS.get(device.0 as usize).map_or(0, |bytes| bytes.load(Relaxed))
}

/// The name under which its buffers are listed.
pub fn library() -> Option<String> {
    TRACKER.with(|tracker| Some(tracker.sites.libraries.iter().find(|it| it.name().starts_with("libnccl"))?.label()))?
}
