//! What nvidia-smi would say. The library is loaded at run time, and only when asked.

use std::sync::OnceLock;

use nvml_wrapper::Nvml;
use nvml_wrapper::enums::device::UsedGpuMemory;

#[derive(Clone, Copy)]
pub struct Usage {
    /// This process's figure. NVML has none for a process in another pid namespace, under WSL, or on some MIG set-ups.
    pub own: Option<u64>,
    pub card_bytes: u64,
    pub card_used: u64,
}

pub fn usage(uuid: &[u8; 16]) -> Option<Usage> {
    static NVML: OnceLock<Option<Nvml>> = OnceLock::new();
    let digits =
        |range: std::ops::Range<usize>| uuid[range].iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let name = format!("GPU-{}", [0..4, 4..6, 6..8, 8..10, 10..16].map(digits).join("-"));
    let device = NVML.get_or_init(|| Nvml::init().ok()).as_ref()?.device_by_uuid(name).ok()?;
    let processes = device.running_compute_processes().unwrap_or_default();
    let own =
        processes.into_iter().filter(|process| process.pid == std::process::id()).find_map(|process| {
            match process.used_gpu_memory {
                UsedGpuMemory::Used(bytes) if bytes > 0 => Some(bytes),
                _ => None,
            }
        });
    let card = device.memory_info().ok()?;
    Some(Usage { own, card_bytes: card.total, card_used: card.used })
}
