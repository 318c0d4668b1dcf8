//! Whether what the driver takes for itself on the GPU keeps growing. Start-up adds to it a few times and then stops.

use super::{Rise, Trend, trend};
use crate::evidence::Observed;

/// The rise, and the level from which it began.
pub fn context_rise(observed: &Observed) -> Option<(Rise, u64)> {
    let milestones = &observed.process.milestones;
    let started = milestones.iter().rposition(|milestone| milestone.stage() != memwhy_record::Stage::Look)?;
    let points: Vec<(f64, u64)> = milestones[started + 1..]
        .iter()
        .filter_map(|milestone| Some((milestone.time, milestone.gpu_overhead?)))
        .collect();
    let base = points.iter().map(|point| point.1).find(|&bytes| bytes > 0)?;
    let points: Vec<(f64, u64)> = points.iter().map(|&(time, bytes)| (time, bytes.saturating_sub(base))).collect();
    let Trend::Growing(rise) = trend(&points, observed.end(), |_| true) else { return None };
    // Loading every kernel at once is a rise too, and the host's share of that tells it apart.
    let on_host = milestones.last()?.in_driver.saturating_sub(milestones[started].in_driver);
    (rise.bytes >= 2 * observed.thresholds().growth && on_host < rise.bytes).then_some((rise, base))
}
