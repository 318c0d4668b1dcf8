//! The limits that a user may set.

use memwhy_report::units::MIB;

/// What makes a finding a problem rather than a note.
#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    /// Something that has grown by this much and is still growing late in the run.
    pub growth: u64,
    /// Something that wastes this much, and also this share of the total.
    pub waste: u64,
    pub waste_share: f64,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self { growth: 64 * MIB, waste: 256 * MIB, waste_share: 0.2 }
    }
}
