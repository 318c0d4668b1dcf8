//! Writes what was alive at each device's high-water mark.

use memwhy_record::{Body, Device, Peak};

use super::MIB;
use super::journal::Journal;
use crate::look::{ModuleNames, peak};
use crate::tracking::TRACKER;

const MOST_MODULE_NAMES: usize = 100_000;

#[derive(Default)]
pub struct Peaks {
    written: Vec<Peak>,
    /// The model may be gone by the last look, and the peak still has its modules' addresses.
    module_names: ModuleNames,
}

impl Peaks {
    pub fn learn_names(&mut self, names: ModuleNames) {
        if self.module_names.len() > MOST_MODULE_NAMES {
            self.module_names.clear();
        }
        self.module_names.extend(names);
    }

    /// Writes each device's peak if it is `rise` times the one last written.
    pub fn write(&mut self, rise: f64, journal: &mut Journal) {
        let heights: Vec<u64> = TRACKER
            .with(|tracker| tracker.devices.iter().map(|device| device.peak.bytes).collect())
            .unwrap_or_default();
        self.written.resize(heights.len(), Peak::default());
        for (device, (bytes, written)) in (0..).zip(heights.into_iter().zip(&mut self.written)) {
            let is_new = bytes >= MIB && bytes as f64 >= rise * written.bytes as f64;
            let peak = is_new.then(|| peak::of_run(Device(device), &self.module_names)).flatten();
            if let Some(peak) = peak.filter(|peak| peak != written) {
                journal.write(Body::Peak(peak.clone()));
                *written = peak;
            }
        }
    }
}
