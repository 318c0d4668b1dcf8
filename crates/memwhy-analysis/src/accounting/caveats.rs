//! What the report cannot vouch for. Saying so matters as much as the findings: silence would read as health.

use memwhy_record::{BlindSpot, Device, Level, Phase, SiteKind, Tick};
use memwhy_report::{Severity, units};

use crate::attribution::Verdict;
use crate::evidence::{Observed, Run};
use crate::growth::{Trend, trend};

pub const NO_END: &str =
    "The recording has no end: the program is still running, the disk filled up, or memwhy itself was killed.";
const NEAR_LIMIT: f64 = 0.9;

fn cannot_see(spot: &BlindSpot) -> String {
    format!("memwhy could not see {}: {}.", spot.what, spot.why)
}

pub fn of_run(run: &Run) -> Vec<String> {
    let recording = run.recording;
    if recording.is_snapshot {
        return vec!["A snapshot has lines but no Python objects, and nothing of the host or the CUDA context. `memwhy run` names the holders.".to_owned()];
    }
    let mut caveats: Vec<String> = recording.blind_spots.iter().map(cannot_see).collect();
    if caveats.is_empty() && recording.processes.iter().all(|process| process.probe.is_none()) {
        caveats.push(
            "No process loaded the probe, so there is only the view from outside. The command may have started no Python, \
             or one with -I, -E or -S, or with PYTHONPATH replaced."
                .to_owned(),
        );
    }
    if !run.outcome.finished {
        caveats.push(NO_END.to_owned());
    }
    if recording.unread_bytes > 0 {
        caveats.push(format!(
            "The recording is cut or damaged; {} of it could not be read.",
            units::bytes(recording.unread_bytes)
        ));
    }
    if run.was_killed_by_someone() {
        caveats.push("The SIGKILL did not come from the kernel's out-of-memory killer. A scheduler or a watchdog may have sent it.".to_owned());
    }
    let fullest = recording.sweeps.iter().max_by_key(|sweep| sweep.dev_shm_used);
    let at_start = recording.sweeps.first().map_or(0, |sweep| sweep.dev_shm_used);
    if let Some(sweep) = fullest
        .filter(|sweep| sweep.dev_shm_used > at_start && sweep.dev_shm_used as f64 >= 0.75 * sweep.dev_shm_size as f64)
    {
        caveats.push(format!(
            "/dev/shm reached {} of its {}. DataLoader workers pass batches through it, and fail when it is full; Docker's --shm-size enlarges it.",
            units::bytes(sweep.dev_shm_used),
            units::bytes(sweep.dev_shm_size)
        ));
    }
    caveats
}

pub fn of_process(observed: &Observed) -> Vec<String> {
    let process = observed.process;
    let mut caveats: Vec<String> = process.blind_spots.iter().map(cannot_see).collect();
    let without_figure = observed.last_look().iter().flat_map(|look| &look.gpus).any(|gpu| gpu.reported.is_none());
    if without_figure && !observed.run.recording.is_snapshot {
        caveats.push("NVML has no figure for this process, as is common in containers and under MIG or WSL. The GPU's total leaves out the CUDA context, which is some hundreds of MiB.".to_owned());
    }
    let descriptors = process.samples.iter().filter_map(|(_, sample)| sample.descriptors).max();
    if let Some((open, limit)) = descriptors.zip(process.seen.as_ref().and_then(|seen| seen.descriptor_limit))
        && f64::from(open) >= NEAR_LIMIT * limit as f64
    {
        caveats.push(format!(
            "Process {} had {open} of its {limit} file descriptors open. Each tensor that a DataLoader worker sent takes one for as long as \
             it is kept: keep `.clone()` of it, or raise `ulimit -n`.",
            process.pid
        ));
    }
    caveats
}

pub fn unexplained_growth(observed: &Observed, verdict: &Verdict) -> Option<String> {
    if verdict.findings.iter().any(|finding| {
        finding.device == Device::HOST && (finding.severity == Severity::Problem || finding.bytes_per_second.is_some())
    }) {
        return None;
    }
    let (process, began) = (observed.process, observed.work_began());
    // Late imports, and kernels that the CUDA driver loads as they are first used, are start-up however late they come.
    let is_start_up = |level: &&Level| {
        observed.site(level.of).is_some_and(|site| {
            site.device == Device::HOST.0
                && site.kind() != SiteKind::Mapping
                && (site.phase() == Phase::Import || site.is_cuda_drivers())
        })
    };
    let start_up = |time| {
        observed
            .tick_at(time)
            .map_or(0, |tick| tick.sites.iter().filter(is_start_up).map(|level| level.highest).sum::<u64>())
    };
    let (samples, at_first) = (process.samples.iter().filter(|(time, _)| *time >= began), start_up(began));
    let points: Vec<(f64, u64)> = samples
        .map(|(time, sample)| (*time, sample.anonymous.saturating_sub(start_up(*time).saturating_sub(at_first))))
        .collect();
    let Trend::Growing(rise) = trend(&points, observed.end(), |_| true) else { return None };
    // Filling a large array makes its pages resident one by one, although it was all allocated at once.
    let untouched = observed.tick_at(rise.from + 0.1 * (rise.until - rise.from)).zip(observed.tick_at(began)).map_or(
        0,
        |(early, first)| {
            let tracked = |tick: &Tick, level: fn(&Level) -> u64| tick.devices.first().map_or(0, level);
            let allocated = tracked(early, |level| level.lowest).saturating_sub(tracked(first, |level| level.lowest));
            allocated.saturating_sub(early.anonymous.saturating_sub(first.anonymous))
        },
    );
    (rise.bytes.saturating_sub(untouched + 2 * verdict.excused) >= 2 * observed.thresholds().growth && rise.until - rise.from >= 0.5 * (observed.end() - began)).then(|| {
        format!(
            "Process {} grew by {} and was still growing at the end, by {}; memwhy does not know why. The ledger shows where the memory is.",
            process.pid,
            units::bytes(rise.bytes),
            units::rate(rise.bytes_per_second)
        )
    })
}

pub fn unexplained_gpu_growth(observed: &Observed) -> Option<String> {
    let (rise, _) = crate::growth::context_rise(observed)?;
    Some(format!(
        "Process {} took {} more of the GPU than it was seen to allocate, and that was still growing at the end, by {}. The driver \
         itself takes memory for each stream, CUDA graph and compiled kernel; look for those being made in a loop.",
        observed.process.pid,
        units::bytes(rise.bytes),
        units::rate(rise.bytes_per_second)
    ))
}
