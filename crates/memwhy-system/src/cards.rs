//! The machine's NVIDIA cards. NVML is loaded at run time, and only when asked.

use nvml_wrapper::Nvml;

pub struct Card {
    pub name: String,
    /// The compute capability, as in 86 for 8.6.
    pub capability: u32,
}

/// Empty where there is no driver.
pub fn installed() -> Vec<Card> {
    let Ok(nvml) = Nvml::init() else { return Vec::new() };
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
