//! How fast a process's memory on one device is growing as a whole.

use memwhy_record::Device;
use memwhy_report::Report;

use crate::evidence::Observed;
use crate::growth::{self, Trend};

/// Bytes per second at the end of the recording, or 0. Findings speak first; the total also shows what has no finding.
pub(crate) fn of(observed: &Observed, report: &Report, device: Device) -> f64 {
    let pid = observed.process.pid;
    let own = report.findings.iter().filter(|finding| finding.pid == pid && finding.device == device);
    let found = own.filter_map(|finding| finding.bytes_per_second).fold(0.0, |sum, rate| sum + rate);
    if found > 0.0 {
        return found;
    }
    let (process, began) = (observed.process, observed.work_began());
    let mut points: Vec<(f64, u64)> = match device {
        Device::HOST => process.samples.iter().map(|(time, sample)| (*time, sample.anonymous)).collect(),
        _ => process
            .ticks
            .iter()
            .filter_map(|tick| Some((tick.time, tick.devices.iter().find(|level| level.of == device.0)?.lowest)))
            .collect(),
    };
    // Imports and warm-up rise steadily too.
    let late = began.max((process.began + observed.end()) / 2.0);
    points.retain(|point| (late..=observed.end()).contains(&point.0));
    let imports_late = process.ticks.iter().any(|tick| tick.time > late && tick.phases & IMPORTING != 0);
    match growth::trend(&points, observed.end(), |_| false) {
        Trend::Growing(rise) if !imports_late && 2 * rise.bytes >= observed.thresholds().growth => {
            rise.bytes_per_second
        }
        _ => 0.0,
    }
}

const IMPORTING: u32 = 1 << memwhy_record::Phase::Import as u32;
