use memwhy_record::{Device, Phase, SiteBytes};
use memwhy_report::units::{MIB, bytes};
use memwhy_report::{Cause, Finding, Severity};

use super::recurrence::recurring;
use super::{Detector, Rule};
use crate::attribution::{Found, Verdict, size_and_place};
use crate::evidence::{Level, Observed};

pub static CAUSE: Cause = Cause {
    name: "rising-peak",
    mechanism: "Each step needs more than the last, since its input grows.",
    page: "\
Each step frees what it took, and the next one takes more: a conversation that is fed in again with every turn, a history that
is processed whole, batches that are sorted by length. On a GPU the cache keeps what each step freed, so it looks like a leak.

```python
for question in questions:
    messages.append(question)
    messages.append(model.generate(messages))  # the prompt is longer each time
```

## How memwhy decides

The tracked memory set a new peak again and again, all through the work, and fell further back after each. A leak sets new
peaks too, but falls back by the same amount each time. Its bytes are the rise from the first of those peaks to the last, from 64 MiB.
It is a note unless the memory ran out, since memwhy cannot know where the inputs end.

## What to change

- Bound the input: keep only the latest turns or rows, or cut long sequences.
- Make batches of a fixed number of tokens rather than of samples.
- Run the largest input first, so that a run that cannot fit fails at once.
",
};

pub(super) static RULE: Rule = Rule { cause: &CAUSE, detectors: &[Detector::Process(detect)] };

const FEWEST_PEAKS: usize = 5;
/// The falls must grow by one part in this many of what the peaks do. A block that is replaced by a larger one gives half.
const LEAST_PART_FREED: u64 = 3;
/// Small blocks are sampled, so the same step's peak varies by less than this.
const LEAST_RISE: u64 = 4 * MIB;

/// A tick whose maximum is higher than any before it.
struct Record {
    tick: usize,
    bytes: u64,
    /// How far the level fell from there before the next record.
    fall: u64,
}

fn records(observed: &Observed, device: Device) -> Vec<Record> {
    let ticks = &observed.process.ticks;
    // Loading a model may take more than its first steps do.
    let first = observed.busy_ticks(Phase::MODEL_WORK).reached(1).unwrap_or(observed.moment(observed.work_began()));
    let mut records: Vec<Record> = Vec::new();
    for (tick, level) in ticks.iter().map(|tick| Level::on(device, tick)).enumerate().skip(first) {
        if let Some(last) = records.last_mut() {
            last.fall = last.fall.max(last.bytes.saturating_sub(level.lowest));
        }
        if records.last().is_none_or(|last| level.highest > last.bytes + LEAST_RISE) {
            records.push(Record { tick, bytes: level.highest, fall: 0 });
        }
    }
    records
}

fn detect(observed: &Observed, _: &Verdict) -> Vec<Found> {
    let levels = observed.process.ticks.last().filter(|_| !observed.run.recording.is_snapshot).map(|it| &it.devices);
    levels.into_iter().flatten().filter_map(|level| on_device(observed, Device(level.of))).map(Found::from).collect()
}

fn on_device(observed: &Observed, device: Device) -> Option<Finding> {
    let mut peaks = records(observed, device);
    // The fall after the highest may be the program's end. Records on the way up a slow step have none.
    let (highest, mut deepest) = (peaks.pop()?, 0);
    peaks.retain(|peak| {
        let before = deepest;
        deepest = peak.fall.max(before);
        deepest > before
    });
    let work = observed.all_work();
    let peaks = recurring(&peaks, |peak| work.after(peak.tick) as f64, work.total() as f64)?;
    let (first, last) = (peaks.first()?, peaks.last()?);
    // Pages that are never written take no room.
    let resident = observed.peak_resident().saturating_sub(observed.process.ticks[first.tick].anonymous) + first.fall;
    let rise = (highest.bytes - first.bytes).min(if device == Device::HOST { resident } else { u64::MAX });
    // The middle one counts too, so that one late spike beside a leak is no rise.
    let freed_again = |peak: &Record| LEAST_PART_FREED * (peak.fall - first.fall) >= peak.bytes - first.bytes;
    if peaks.len() < FEWEST_PEAKS
        || (last.bytes - first.bytes).min(rise) < observed.thresholds().growth
        || !freed_again(last)
        || !freed_again(&peaks[peaks.len() / 2])
    {
        return None;
    }
    let severity = if observed.ran_out_on(device) { observed.severity_of_running_out() } else { Severity::Note };
    let mut finding = observed.finding(&CAUSE, severity, device, rise);
    finding.summary = format!(
        "each step needs more than the last: the peak rose by {}, from {} to {}",
        size_and_place(&finding),
        bytes(first.bytes),
        bytes(first.bytes + rise)
    );
    let [before, after] = [first, last].map(|peak| &observed.process.ticks[peak.tick].sites);
    let on_device = after.iter().filter(|level| observed.site(level.of).is_some_and(|site| site.device == device.0));
    finding.allocated_at = observed.main_place(on_device.map(|level| {
        let then = before.iter().find(|it| it.of == level.of).map_or(0, |it| it.highest);
        SiteBytes { site: level.of, bytes: level.highest.saturating_sub(then) }
    }));
    finding.why = "Each step frees what it took, so this is no leak. Its input is longer each time: a prompt or a history that is \
        fed in whole, or batches sorted by length."
        .to_owned();
    finding.fix = "No change is needed if the last input fits. Otherwise bound its length: keep only the latest turns or rows, or \
        put fewer of the long samples in a batch."
        .to_owned();
    Some(finding)
}
