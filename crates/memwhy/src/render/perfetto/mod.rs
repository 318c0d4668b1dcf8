//! A trace for ui.perfetto.dev: counters for each process and device, and tracks of heap walks, marks and findings.

mod messages;

use std::collections::{BTreeMap, BTreeSet};

use memwhy_analysis::timeline::{self, Allocated, Detail, DeviceTimeline, EventKind, Places, Timeline};
use memwhy_record::Recording;
use memwhy_report::{Finding, ProcessReport, Report, Severity};
use messages::{Annotation, Counter, Event, Kind, Packet, Process, Track, Unit};
use prost::Message;

/// All that a recording has.
const EVERYTHING: Detail = Detail { points: usize::MAX, events: usize::MAX, columns: usize::MAX, walks: 0, holders: 0 };
const SEQUENCE: u32 = 1;

#[derive(Default)]
struct Trace {
    encoded: Vec<u8>,
    tracks: u64,
}

/// The processes of `recording`, or the one with this `pid`. `None` if there is no such process.
pub fn trace(recording: &Recording, report: &Report, pid: Option<u32>) -> Option<Vec<u8>> {
    let (mut trace, mut places) = (Trace::default(), Places::default());
    let details = vec![EVERYTHING; report.processes.len()];
    let all = timeline::of_processes(std::slice::from_ref(recording), report, &mut places, &details);
    for each in all.filter(|each| pid.is_none_or(|pid| pid == each.process.pid)) {
        trace.process(each.process, &each.timeline, &report.findings);
    }
    (trace.tracks > 0).then_some(trace.encoded)
}

/// It begins with a short packet that describes a track. Earlier releases put the sequence's number after that.
pub fn is_own_trace(start: &[u8]) -> bool {
    let Some(mut packet) = start.strip_prefix(&[0x0a]) else { return false };
    prost::decode_length_delimiter(&mut packet).is_ok()
        && matches!(packet, [0x50, 0x01, 0xe2, 0x03, ..] | [0xe2, 0x03, ..])
}

fn named(name: &str) -> Event {
    Event { name: Some(name.to_owned()), ..Event::default() }
}

impl Trace {
    /// Traces that are put end to end are one, so no packet has to be kept.
    fn packet(&mut self, packet: Packet) {
        let trace = messages::Trace { packet: vec![Packet { trusted_packet_sequence_id: SEQUENCE, ..packet }] };
        self.encoded.extend(trace.encode_to_vec());
    }

    fn describe(&mut self, track: Track) -> u64 {
        self.tracks += 1;
        self.packet(Packet { track_descriptor: Some(Track { uuid: self.tracks, ..track }), ..Packet::default() });
        self.tracks
    }

    fn track(&mut self, parent_uuid: u64, name: &str) -> u64 {
        self.describe(Track { parent_uuid, name: name.to_owned(), ..Track::default() })
    }

    fn event(&mut self, track_uuid: u64, kind: Kind, seconds: f64, event: Event) {
        self.packet(Packet {
            timestamp: Some((seconds * 1e9).round() as u64),
            track_event: Some(Event { kind: kind as i32, track_uuid, ..event }),
            ..Packet::default()
        });
    }

    fn counter(&mut self, parent: u64, name: &str, values: impl IntoIterator<Item = (f64, i64)>) {
        self.counter_of(Unit::SizeBytes, parent, name, values);
    }

    /// A counter keeps its value until the next, so repeats are left out.
    fn counter_of(&mut self, unit: Unit, parent_uuid: u64, name: &str, values: impl IntoIterator<Item = (f64, i64)>) {
        let counter = Some(Counter { unit: unit as i32 });
        let track = self.describe(Track { parent_uuid, name: name.to_owned(), counter, ..Track::default() });
        let mut values: Vec<(f64, i64)> = values.into_iter().collect();
        values.dedup_by_key(|value| value.1);
        for (seconds, value) in values {
            self.event(track, Kind::Counter, seconds, Event { counter_value: Some(value), ..Event::default() });
        }
    }

    fn process(&mut self, process: &ProcessReport, timeline: &Timeline, findings: &[Finding]) {
        let name = process.rank.map(|rank| format!("rank {rank}")).or(process.name.clone());
        // Perfetto takes pid 0, which is a snapshot's, for the kernel's idle task.
        let about = Process { pid: process.pid.max(1) as i32, process_name: name.unwrap_or_default() };
        let root = self.describe(Track { process: Some(about), ..Track::default() });
        let instants =
            [(EventKind::Death, "death"), (EventKind::Failure, "failed allocations"), (EventKind::Mark, "marks")];
        for (kind, name) in instants {
            let mut track = None;
            for event in timeline.events.iter().filter(|event| event.kind == kind) {
                let track = *track.get_or_insert_with(|| self.track(root, name));
                self.event(track, Kind::Instant, event.seconds, named(&event.label));
            }
        }
        let mut track = None;
        for finding in findings.iter().filter(|each| each.pid == process.pid || each.also_in.contains(&process.pid)) {
            let track = *track.get_or_insert_with(|| self.track(root, "findings"));
            self.event(track, Kind::Instant, timeline.ended, describe_finding(finding, process.pid));
        }
        if !timeline.steps.is_empty() {
            let steps = timeline.steps.iter().map(|&(seconds, count)| (seconds, count as i64));
            self.counter_of(Unit::Count, root, "steps", steps);
        }
        self.pauses(root, timeline, "heap walks", true);
        self.pauses(root, timeline, "readings", false);
        timeline.devices.iter().for_each(|device| self.device(root, device, timeline.began));
    }

    fn pauses(&mut self, root: u64, timeline: &Timeline, name: &str, are_walks: bool) {
        let columns = timeline.devices.iter().flat_map(|device| &device.columns);
        let columns = columns.filter(|column| !column.is_estimate && column.is_walk == are_walks);
        let by_time: BTreeMap<u64, _> = columns.map(|column| (column.seconds.to_bits(), column)).collect();
        let mut track = None;
        for column in by_time.into_values() {
            let track = *track.get_or_insert_with(|| self.track(root, name));
            self.event(track, Kind::SliceBegin, column.seconds, named(&column.occasion));
            self.event(track, Kind::SliceEnd, column.seconds + column.pause, Event::default());
        }
    }

    fn device(&mut self, root: u64, timeline: &DeviceTimeline, began: f64) {
        let device = timeline.device;
        if let Some(limit) = &timeline.limit {
            self.counter(root, &format!("{device} limit of the {}", limit.kind), [(began, limit.bytes as i64)]);
        }
        if let Some(resident) = &timeline.resident {
            for (name, values) in [("resident", &resident.total), ("resident, anonymous", &resident.anonymous)] {
                self.counter(root, &format!("{device} {name}"), signed(resident.seconds.iter().copied(), values));
            }
            if !resident.proportional.is_empty() {
                let values = resident.proportional.iter().map(|&(seconds, bytes)| (seconds, bytes as i64));
                self.counter(root, &format!("{device} resident, proportional (PSS)"), values);
            }
        }
        if let Some(allocated) = &timeline.allocated {
            self.allocated(root, &device.to_string(), allocated, began);
        }
        let columns: Vec<_> = timeline.columns.iter().filter(|column| !column.is_estimate).collect();
        let ledgers: Vec<_> = columns.iter().map(|column| (column.seconds, column.by_kind())).collect();
        if !columns.is_empty() {
            let group = self.track(root, &format!("{device} ledger at the latest reading"));
            self.counter(group, "total", columns.iter().map(|column| (column.seconds, column.total as i64)));
            for kind in ledgers.iter().flat_map(|ledger| ledger.1.keys()).collect::<BTreeSet<_>>() {
                let values = ledgers.iter().map(|(seconds, kinds)| (*seconds, kinds.get(kind).copied().unwrap_or(0)));
                self.counter(group, kind.name(), values);
            }
        }
    }

    fn allocated(&mut self, root: u64, device: &str, allocated: &Allocated, began: f64) {
        let starts = || std::iter::once(began).chain(allocated.seconds.iter().copied());
        self.counter(root, &format!("{device} allocated, highest"), signed(starts(), &allocated.highest));
        self.counter(root, &format!("{device} allocated, lowest"), signed(starts(), &allocated.lowest));
        if !allocated.lines.is_empty() {
            let group = self.track(root, &format!("{device} allocated, by line"));
            allocated.lines.iter().for_each(|line| self.counter(group, &line.name, signed(starts(), &line.bytes)));
        }
    }
}

fn signed(times: impl Iterator<Item = f64>, values: &[u64]) -> impl Iterator<Item = (f64, i64)> {
    times.zip(values.iter().map(|&bytes| bytes as i64))
}

fn describe_finding(finding: &Finding, pid: u32) -> Event {
    let severity = if finding.severity == Severity::Problem { "problem" } else { "note" };
    let name = format!("{severity}[{}]: {}", finding.cause.name, finding.summary);
    let details = [
        ("figures of", (finding.pid != pid).then(|| format!("pid {}", finding.pid))),
        ("held by", finding.holder.as_deref().map(str::to_owned)),
        ("kept at", finding.kept_at.as_ref().map(|place| format!("{}:{}", place.file, place.line))),
        ("allocated at", finding.allocated_at.as_ref().map(|place| format!("{}:{}", place.file, place.line))),
        ("why", Some(finding.why.clone())),
        ("fix", Some(finding.fix.clone())),
    ];
    let given =
        details.into_iter().filter_map(|(name, text)| Some(Annotation { name: name.to_owned(), string_value: text? }));
    Event { debug_annotations: given.collect(), ..named(&name) }
}
