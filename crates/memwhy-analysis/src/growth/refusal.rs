//! Growth that a refused allocation cut short. It did not level off, however long the process lived afterwards.

use memwhy_record::{Device, Look, Origins};

use super::trend::{SHORTEST_SPAN, Trend, trend_lasting};
use super::{Rise, context};
use crate::evidence::Observed;
use crate::growth::passes::{self, Passes};

/// Before it refuses, a GPU's allocator waits for the work that is queued.
const WAIT_BEFORE_REFUSAL: f64 = 0.5;

/// `points` are the sizes, by running time, of the `bytes` that `look` found.
pub fn rise_until_refused(
    observed: &Observed,
    look: &Look,
    bytes: u64,
    origins: &Origins,
    points: &[(f64, u64)],
) -> Option<Rise> {
    let device = Device(observed.site(origins.sites.first()?.site)?.device);
    // A program that goes on may have run out on purpose, as cuDNN's benchmarking does, beside some small holder.
    let may_be_to_blame = observed.run.outcome.out_of_memory.is_some() || bytes >= observed.total_on(device, look) / 5;
    if !observed.ran_out_on(device) || !may_be_to_blame {
        return None;
    }
    let half_grown = f64::from(*origins.births.get(origins.births.len() / 2)?);
    let refusal =
        observed.process.failures.iter().find(|failure| failure.device == device.0 && failure.time >= half_grown)?;
    let refused_at = observed.running_time(refusal.time);
    let before = &points[..points.partition_point(|point| point.0 <= refused_at)];
    let top = |points: &[(f64, u64)]| points.iter().map(|point| point.1).max().unwrap_or(0) as f64;
    if top(before) < 0.8 * top(points) {
        return None;
    }
    // A model can fill a GPU within a few milliseconds, so its repeated results count however quickly they came.
    let sites = origins.sites.iter().map(|site| site.site).collect();
    let (end, shortest_span) = match passes::at_peak(observed, device, &sites, bytes) {
        Some(Passes::Many) => (refused_at - WAIT_BEFORE_REFUSAL, 0.0),
        _ => (refused_at, SHORTEST_SPAN),
    };
    let Trend::Growing(rise) = trend_lasting(before, end, shortest_span, |_| false) else { return None };
    (!context::is_loading(observed, rise)).then_some(rise)
}
