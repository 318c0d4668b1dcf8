//! Stretching or squeezing time, and adding idle time anywhere, change no verdict. The seed is fixed.

use std::sync::LazyLock;

use memwhy_record::{Level, Recording, Tick};
use memwhy_report::{Finding, Report, RowKind};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::fixtures;
use crate::made_up::report;

static RECORDINGS: LazyLock<Vec<(String, Recording, Vec<String>)>> = LazyLock::new(|| {
    let read = |path: std::path::PathBuf| {
        let recording = memwhy_record::read(&path).unwrap();
        (path.display().to_string(), recording.clone(), verdict(report(recording)))
    };
    fixtures::paths().into_iter().map(read).collect()
});

/// Freed heap is waste only if it stays for a while, so that one cause does go by the clock.
fn verdict(report: Report) -> Vec<String> {
    let findings = report.findings.iter().filter(|it| it.cause.name != "malloc-retention");
    // That heap is also all that can make a towering line a problem in a run that fits.
    let severity = |it: &Finding| (it.cause.name != "peak" || it.caused_failure).then_some(it.severity);
    let mut words: Vec<String> =
        findings.map(|it| format!("{:?} {} {:?}", severity(it), it.cause.name, it.holder.as_deref())).collect();
    let doubts_only_heap =
        !report.doubts.is_empty() && report.doubts.iter().all(|it| it.kind == RowKind::AllocatorFree);
    words.push(format!("{:?} {}", report.outcome.out_of_memory, report.inconclusive && !doubts_only_heap));
    words.sort();
    words
}

fn warp(recording: &mut Recording, moved: impl Fn(f64) -> f64) {
    let shift = |time: &mut f64| *time = moved(*time);
    recording.end.iter_mut().for_each(|end| shift(&mut end.time));
    recording.sweeps.iter_mut().for_each(|sweep| shift(&mut sweep.time));
    recording.kills.iter_mut().for_each(|kill| shift(&mut kill.time));
    for process in &mut recording.processes {
        shift(&mut process.began);
        process.samples.iter_mut().for_each(|sample| shift(&mut sample.0));
        process.outside_looks.iter_mut().for_each(|look| shift(&mut look.time));
        process.ticks.iter_mut().for_each(|tick| shift(&mut tick.time));
        process.peaks.iter_mut().for_each(|peak| shift(&mut peak.time));
        process.failures.iter_mut().for_each(|failure| shift(&mut failure.time));
        process.milestones.iter_mut().for_each(|milestone| shift(&mut milestone.time));
        process.models.iter_mut().for_each(|census| shift(&mut census.time));
        process.walk_events.iter_mut().for_each(|event| shift(&mut event.time));
        for look in &mut process.looks {
            let length = |seconds: f64| moved(look.time + seconds) - moved(look.time);
            (look.pause, look.duration, look.time) = (length(look.pause), length(look.duration), moved(look.time));
            let held = look.holders.iter_mut().flat_map(|holder| &mut holder.holdings).flat_map(|it| &mut it.origins);
            for origins in held.chain(look.unheld.iter_mut().flat_map(|unheld| &mut unheld.origins)) {
                origins.births.iter_mut().for_each(|birth| *birth = moved((*birth).into()) as f32);
            }
        }
    }
}

fn length(recording: &Recording) -> f64 {
    recording.processes.iter().filter_map(|process| process.ticks.last()).map(|tick| tick.time).fold(0.0, f64::max)
}

/// Every process waits from `from` on, and ticks meanwhile with the levels that it has then.
fn add_idle_time(recording: &mut Recording, from: f64, ticks: usize) {
    let seconds = 0.1 * (ticks + 1) as f64;
    warp(recording, |time| if time > from { time + seconds } else { time });
    for process in &mut recording.processes {
        let next = process.ticks.partition_point(|tick| tick.time <= from);
        let Some((before, after)) = next.checked_sub(1).map(|last| &process.ticks[last]).zip(process.ticks.get(next))
        else {
            continue;
        };
        // The moment between two ticks is part of both, so its level is below neither floor.
        let still = |earlier: &[Level], later: &[Level]| {
            let between = |level: &Level| {
                let floor = earlier.iter().find(|it| it.of == level.of).map_or(0, |it| it.lowest).max(level.lowest);
                Level { of: level.of, lowest: floor, highest: floor }
            };
            later.iter().map(between).collect()
        };
        let idle = Tick {
            sites: still(&before.sites, &after.sites),
            devices: still(&before.devices, &after.devices),
            anonymous: before.anonymous,
            ..Tick::default()
        };
        // They follow the tick at once, so that what came later in its interval stays in the next real one.
        let (began, gap) = (before.time, (from - before.time).min(1e-9));
        let idle_ticks: Vec<Tick> =
            (1..=ticks).map(|count| Tick { time: began + gap * count as f64 / ticks as f64, ..idle.clone() }).collect();
        process.ticks.splice(next..next, idle_ticks);
    }
}

fn config() -> ProptestConfig {
    ProptestConfig {
        cases: 10,
        max_shrink_iters: 0,
        rng_seed: RngSeed::Fixed(13),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn differing(change: impl Fn(&mut Recording)) -> Vec<String> {
    let differs = |(name, recording, expected): &(String, Recording, Vec<String>)| {
        let mut changed = recording.clone();
        change(&mut changed);
        Some(verdict(report(changed)))
            .filter(|found| found != expected)
            .map(|found| format!("{name}: {found:?}, not {expected:?}"))
    };
    RECORDINGS.iter().filter_map(differs).collect()
}

proptest! {
    #![proptest_config(config())]

    /// Each part of the run goes at a speed of its own, from a thirtieth to thirty times the real one.
    #[test]
    fn stretching_and_squeezing_time_changes_no_verdict(exponents in prop::collection::vec(-1.5..1.5f64, 1..6)) {
        let differing = differing(|recording| {
            let part = length(recording) / exponents.len() as f64;
            let spent_in = |time: f64, index: usize| {
                let since = (time - index as f64 * part).max(0.0);
                10f64.powf(exponents[index]) * if index + 1 < exponents.len() { since.min(part) } else { since }
            };
            warp(recording, |time| (0..exponents.len()).map(|index| spent_in(time, index)).sum());
        });
        prop_assert!(differing.is_empty(), "{differing:#?}");
    }

    #[test]
    fn idle_time_anywhere_changes_no_verdict(pauses in prop::collection::vec((0.0..1.0f64, 1..300usize), 1..4), at_end in 0..300usize) {
        let differing = differing(|recording| {
            let whole = length(recording);
            let mut pauses: Vec<(f64, usize)> = pauses.iter().map(|&(share, ticks)| (share * whole, ticks)).collect();
            pauses.push((whole - 1e-6, at_end));
            pauses.sort_by(|a, b| b.0.total_cmp(&a.0));
            pauses.into_iter().for_each(|(from, ticks)| add_idle_time(recording, from, ticks));
        });
        prop_assert!(differing.is_empty(), "{differing:#?}");
    }
}
