//! Whether a running job is on course to exhaust its memory.
//!
//! In mid-run, a dataset that is still loading and a buffer that is still filling look just like a leak. So the
//! further off the limit is, the longer the growth must have lasted.

use memwhy_record::Recording;
use memwhy_report::{Finding, HostLimit, Keeping, Severity};

use crate::Thresholds;
use crate::accounting::{Acceptance, accept, analyse};
use crate::evidence::Run;

/// Few jobs would live to see a limit that is further off.
const HORIZON: f64 = 7.0 * 86_400.0;

pub struct Forecast {
    pub finding: Finding,
    pub seconds_left: f64,
    pub limit: Option<HostLimit>,
}

/// How far ahead growth that has lasted `seconds` may be projected. Growth beside a running model is seldom loading.
pub fn reach(seconds: f64, beside_model: bool) -> f64 {
    let factor = match seconds {
        60.0.. if beside_model => 300.0,
        600.0.. => 60.0,
        60.0.. => 4.0,
        _ => 1.5,
    };
    (factor * seconds).min(HORIZON)
}

/// The most pressing problem within reach. Where `recording` has only some of the job's processes,
/// `host_seconds_left` is the time that all of them leave.
pub fn forecast(
    recording: &Recording,
    thresholds: Thresholds,
    acceptances: &[Acceptance],
    host_seconds_left: Option<f64>,
) -> Option<Forecast> {
    let mut report = analyse(std::slice::from_ref(recording), thresholds);
    accept(&mut report, acceptances);
    let run = Run::new(recording, thresholds);
    let project = |finding: Finding| {
        let for_all = host_seconds_left.filter(|_| finding.device == memwhy_record::Device::HOST);
        let seconds_left = finding.seconds_to_limit?.min(for_all.unwrap_or(f64::INFINITY));
        let observed = run.processes().find(|observed| observed.process.pid == finding.pid)?;
        let lasted = (finding.bytes as f64 / finding.bytes_per_second?).min(observed.end() - observed.process.began);
        let is_pressing = seconds_left <= reach(lasted, observed.model_ran_lately());
        is_pressing.then(|| Forecast { finding, seconds_left, limit: run.outcome.limit.clone() })
    };
    // Results that are collected in a loop with no known end can fill the memory too.
    let may_not_stop =
        |finding: &Finding| finding.severity == Severity::Problem || finding.keeping == Some(Keeping::Collected);
    report
        .findings
        .into_iter()
        .filter(may_not_stop)
        .filter_map(project)
        .min_by(|a, b| a.seconds_left.total_cmp(&b.seconds_left))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leak_that_needs_ten_hours_is_in_reach_within_minutes_and_loading_is_not() {
        assert!(reach(120.0, true) >= 36_000.0 && reach(600.0, false) >= 36_000.0);
        assert!(reach(300.0, false) < 1800.0 && reach(30.0, true) < 60.0);
    }
}
