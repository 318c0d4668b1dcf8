//! The moments to flag on a process's timeline.

use memwhy_record::Device;
use memwhy_report::units;
use serde::Serialize;

use super::{rounded, spread};
use crate::evidence::Observed;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(rename = "MomentKind"))]
#[serde(rename_all = "lowercase")]
pub enum EventKind {
    Mark,
    /// A failed allocation that the program outlived.
    Failure,
    Death,
}

#[derive(Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(rename = "Moment"))]
pub struct Event {
    pub kind: EventKind,
    pub seconds: f64,
    pub label: String,
}

/// In order of time, with the number of marks beyond `most` that were left out.
pub fn of(observed: &Observed, most: usize) -> (Vec<Event>, usize) {
    let (process, run) = (observed.process, observed.run);
    let event = |kind, seconds, label| Event { kind, seconds: rounded(seconds), label };
    let marks = spread(process.marks.iter().collect(), most, |_| false);
    let left_out = process.marks.len() - marks.len();
    let mut events: Vec<Event> =
        marks.iter().map(|mark| event(EventKind::Mark, mark.time, mark.label.clone())).collect();
    for (index, failure) in process.failures.iter().enumerate() {
        let device = Device(failure.device);
        let was_fatal = index + 1 == process.failures.len()
            && observed.ran_out_on(device)
            && !run.outcome.killed_for_memory
            && run.outcome.out_of_memory.is_some();
        let place = observed.place_of(failure.site).map_or(String::new(), |place| format!(" at {}", place.short()));
        let memory = units::in_place(device);
        let failed = format!("failed allocation of {} {memory}{place}", units::bytes(failure.bytes));
        events.push(match was_fatal {
            true => event(EventKind::Death, failure.time, format!("out of memory: {failed}")),
            false => event(EventKind::Failure, failure.time, failed),
        });
    }
    for kill in run.recording.kills.iter().filter(|kill| kill.victims.contains(&process.pid)) {
        events.push(event(EventKind::Death, kill.time, "killed by the kernel: out of memory".to_owned()));
    }
    // The exit status is the first process's. How the others ended is not known.
    let is_first = run.recording.processes.first().is_some_and(|first| first.pid == process.pid);
    let has_died = events.iter().any(|event| event.kind == EventKind::Death);
    if let Some(end) = run.recording.end.as_ref().filter(|_| is_first && !has_died) {
        let by_signal = end.signal.map(|signal| format!("ended by signal {signal}"));
        let by_error = end.exit_code.filter(|&code| code != 0).map(|code| format!("exited with code {code}"));
        events.extend(by_signal.or(by_error).map(|label| event(EventKind::Death, end.time, label)));
    }
    events.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    (events, left_out)
}
