//! The machine's NVIDIA cards. NVML is loaded at run time, and only when asked.

use std::sync::LazyLock;

use nvml_wrapper::Nvml;
use nvml_wrapper::enums::device::UsedGpuMemory;

static NVML: LazyLock<Option<Nvml>> = LazyLock::new(|| Nvml::init().ok());

pub struct Card {
    pub name: String,
    /// The compute capability, as in 86 for 8.6.
    pub capability: u32,
}

/// Empty where there is no driver.
pub fn installed() -> Vec<Card> {
    let Some(nvml) = &*NVML else { return Vec::new() };
    let describe = |index| {
        let device = nvml.device_by_index(index).ok()?;
        let capability = device.cuda_compute_capability().ok()?;
        Some(Card {
            name: device.name().ok()?,
            capability: u32::try_from(10 * capability.major + capability.minor).ok()?,
        })
    };
    (0..nvml.device_count().unwrap_or(0)).filter_map(describe).collect()
}

/// What nvidia-smi lists for one process on one card.
pub struct Use {
    pub pid: u32,
    /// In nvidia-smi's order, which `CUDA_VISIBLE_DEVICES` does not change.
    pub card: u32,
    pub bytes: u64,
}

pub fn uses() -> Vec<Use> {
    let Some(nvml) = &*NVML else { return Vec::new() };
    let on_card = |card| {
        let processes = nvml.device_by_index(card).and_then(|device| device.running_compute_processes());
        processes.unwrap_or_default().into_iter().filter_map(move |process| match process.used_gpu_memory {
            UsedGpuMemory::Used(bytes) => Some(Use { pid: process.pid, card, bytes }),
            UsedGpuMemory::Unavailable => None,
        })
    };
    (0..nvml.device_count().unwrap_or(0)).flat_map(on_card).collect()
}
