//! Under `backend:cudaMallocAsync`, PyTorch tells of a refused request only in its error's message.

use memwhy_record::Device;

/// The device and the size, if this is that backend's message.
pub fn unreported_refusal(message: &[u8]) -> Option<(Device, usize)> {
    let text = std::str::from_utf8(message.strip_prefix(b"Allocation on device ")?).ok()?;
    let device = Device::cuda(text.split(' ').next()?.parse().ok()?);
    let (_, requested) = text.lines().find(|line| line.starts_with("Requested"))?.split_once(": ")?;
    let (number, unit) = requested.split_once(' ')?;
    let power = ["bytes", "KiB", "MiB", "GiB"].iter().position(|name| *name == unit)?;
    Some((device, (number.parse::<f64>().ok()? * (1u64 << (10 * power)) as f64) as usize))
}
