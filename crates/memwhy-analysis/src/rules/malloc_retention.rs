use memwhy_record::{Device, Look, Region, Tick};
use memwhy_report::{Cause, Severity};

use super::{Detector, Rule, native_cache};
use crate::attribution::{Found, Verdict, size_and_place};
use crate::evidence::{ANY_WORK, Observed};
use crate::step::Step;

pub static CAUSE: Cause = Cause {
    name: "malloc-retention",
    mechanism: "Freed memory stays resident in the allocator.",
    page: "\
The program has freed this memory, and `malloc` has not given it back to the system. glibc shrinks a heap only from its
top, so one small block that lives on keeps all the free space below it resident. It also learns to put blocks of up to
32 MiB in the heap once it has seen one freed, and gives each thread a heap of its own.

```python
for frame in video:
    scores.append(model(frame).mean())  # a small survivor after each large temporary
```

## How memwhy decides

It reads the allocator's free space and counts the resident pages in it. Space that the program fills again at each
step is not waste, so what the tracked blocks reached late in the run is taken off first.

## What to change

- Set `MALLOC_MMAP_THRESHOLD_=65536`, so that larger blocks get a mapping each and go straight back. It costs time in
  page faults, and does nothing for smaller blocks. `memwhy try` measures it, a lower one, and other allocators.
- Call `ctypes.CDLL(None).malloc_trim(0)` after freeing a lot at once.
- Keep `.item()` rather than small tensors, or copy results into one tensor that is allocated beforehand.
- With many threads, set `MALLOC_ARENA_MAX=2`, or preload jemalloc or tcmalloc.
",
};

pub(super) static RULE: Rule = Rule { cause: &CAUSE, detectors: &[Detector::Process(detect)] };

/// Free memory must have been idle for this long, and for this share of the work.
const LEAST_IDLE: (f64, f64) = (1.0, 0.2);

/// The last part of the work is at least this many ticks.
const FEWEST_TICKS: u64 = 20;

fn free_at(look: &Look) -> u64 {
    look.resident_in(Region::AllocatorFree)
}

/// The level that the program came back up to again and again in the last part of its work.
fn level_reached_again(observed: &Observed, range_in: impl Fn(&Tick) -> (u64, u64)) -> u64 {
    let busy = observed.busy_ticks(ANY_WORK);
    let since = busy
        .reached(((1.0 - LEAST_IDLE.1) * busy.total() as f64) as u64)
        .unwrap_or(0)
        .min(busy.reached(busy.total().saturating_sub(FEWEST_TICKS)).unwrap_or(0));
    let ranges: Vec<(u64, u64)> = observed.process.ticks.iter().skip(since).map(range_in).collect();
    let (Some(lowest), Some(highest)) = (ranges.iter().map(|it| it.0).min(), ranges.iter().map(|it| it.1).max()) else {
        return 0;
    };
    let middle = lowest.midpoint(highest);
    // One rise and one fall cross the middle twice.
    let crossings = ranges.iter().filter(|range| range.0 < middle && middle <= range.1).count();
    if crossings > 2 { highest } else { 0 }
}

fn detect(observed: &Observed, verdict: &Verdict) -> Vec<Found> {
    let idle_time = LEAST_IDLE.0.max(LEAST_IDLE.1 * (observed.end() - observed.work_began()));
    let host = |tick: &Tick| {
        tick.devices
            .iter()
            .find(|level| level.of == Device::HOST.0)
            .map_or((0, 0), |level| (level.lowest, level.highest))
    };
    // A program that waits for its next request has not stopped needing the room that each one takes.
    let working_level = level_reached_again(observed, |tick| host(tick));
    let idle = |look: &Look| {
        let in_use = observed.tick_at(look.time).map_or(0, |tick| host(tick).0);
        let recent =
            observed.process.ticks.iter().filter(|tick| tick.time >= look.time.min(observed.end()) - idle_time);
        let refilled = recent.map(|tick| host(tick).1).max().unwrap_or(0).max(working_level).saturating_sub(in_use);
        // It counts only if the process stayed that large.
        let shrunk = observed
            .tick_at(look.time)
            .map_or(0, |tick| tick.anonymous)
            .saturating_sub(observed.tick_at(observed.end() - idle_time / 4.0).map_or(0, |tick| tick.anonymous));
        free_at(look).saturating_sub(refilled).saturating_sub(shrunk)
    };
    // A forked worker inherits its parent's heap, and shares its pages.
    let inherited = observed
        .process
        .ticks
        .first()
        .filter(|_| observed.is_forked())
        .map_or(0, |tick| tick.anonymous.saturating_sub(host(tick).0));
    let Some((look, bytes)) = observed
        .process
        .looks
        .iter()
        .rev()
        .take(3)
        .map(|look| (look, idle(look).saturating_sub(inherited)))
        .max_by_key(|&(_, bytes)| bytes)
    else {
        return Vec::new();
    };
    let total = observed.total_on(Device::HOST, look);
    // Within a step none of it is idle, and it may still be all that the step lacked.
    let step = Step::of(observed, Device::HOST).filter(|step| step.lacked_only_freed_heap());
    let bytes = if step.is_some() { bytes.max(observed.process.looks.last().map_or(0, free_at)) } else { bytes };
    let caused_failure = observed.ran_out_on(Device::HOST)
        && (3 * bytes >= total || step.is_some())
        && !verdict.has_problem_on(Device::HOST);
    let is_counted =
        verdict.findings.iter().any(|other| other.device == Device::HOST && *other.cause == native_cache::CAUSE);
    if is_counted || !observed.is_waste(bytes, total) && !caused_failure {
        return Vec::new();
    }
    // What leaks is itself the survivor that pins the heap.
    let is_side_effect = verdict.findings.iter().any(|other| {
        other.severity == Severity::Problem && other.device == Device::HOST && other.bytes_per_second.is_some()
    });
    let mut finding =
        observed.finding(&CAUSE, if is_side_effect { Severity::Note } else { Severity::Problem }, Device::HOST, bytes);
    finding.summary = format!("{} that has been freed is still resident", size_and_place(&finding));
    step.inspect(|step| step.add_figures(&mut finding));
    let allocator = observed.process.probe.as_ref().map_or("", |probe| probe.allocator.as_str());
    let settings = observed.run.recording.start.variables.iter().filter(|variable| variable.value.is_some());
    let has_threshold = settings.clone().any(|variable| variable.name == "MALLOC_MMAP_THRESHOLD_");
    (finding.why, finding.fix) = if is_side_effect {
        (
            "Blocks that are kept lie scattered between freed ones, so malloc cannot shrink its heap.".to_owned(),
            "Fix the growth first; this usually goes with it.".to_owned(),
        )
    } else if allocator.starts_with("libc.") {
        let threshold = if has_threshold {
            ""
        } else {
            "`MALLOC_MMAP_THRESHOLD_=65536` makes blocks above that size go straight back; `memwhy try` measures it and others. "
        };
        (
            "glibc's malloc shrinks a heap only from its top, and small blocks that live on are scattered between the freed ones.".to_owned(),
            format!(
                "{threshold}Calling `ctypes.CDLL(None).malloc_trim(0)` after freeing a lot gives it back at once. To remove the cause, keep \
                 `.item()` rather than small tensors, or copy them into one that is allocated beforehand."
            ),
        )
    } else if allocator.contains("jemalloc") {
        (
            "jemalloc gives freed pages back gradually, and only while the program goes on allocating.".to_owned(),
            "Run with `MALLOC_CONF=background_thread:true,dirty_decay_ms:1000,muzzy_decay_ms:0`.".to_owned(),
        )
    } else {
        (
            format!("{allocator} keeps freed pages for reuse."),
            "For tcmalloc, run with `TCMALLOC_AGGRESSIVE_DECOMMIT=true`.".to_owned(),
        )
    };
    vec![finding.into()]
}
