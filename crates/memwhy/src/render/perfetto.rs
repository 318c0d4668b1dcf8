//! A trace for ui.perfetto.dev: counters for each process and device, and tracks of looks, marks and findings.
//!
//! The field numbers are those of Perfetto's `trace_packet.proto`, `track_descriptor.proto` and `track_event.proto`.

use std::collections::{BTreeMap, BTreeSet};

use memwhy_analysis::timeline::{self, Allocated, Detail, DeviceTimeline, EventKind, Places, Timeline};
use memwhy_record::Recording;
use memwhy_report::{Finding, ProcessReport, Report, Severity};

/// All that a recording has.
const EVERYTHING: Detail = Detail { points: usize::MAX, events: usize::MAX, columns: usize::MAX, walks: 0, holders: 0 };
const UNIT_BYTES: u64 = 3;

#[derive(Clone, Copy)]
enum Kind {
    Begin = 1,
    End = 2,
    Instant = 3,
    Counter = 4,
}

/// A Protocol Buffers message, built field by field.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    fn number(self, field: u64, value: u64) -> Self {
        self.varint(field << 3).varint(value)
    }

    fn bytes(self, field: u64, value: impl AsRef<[u8]>) -> Self {
        let mut message = self.varint(field << 3 | 2).varint(value.as_ref().len() as u64);
        message.0.extend(value.as_ref());
        message
    }

    fn with_detail(self, name: &str, text: &str) -> Self {
        self.bytes(4, Self::default().bytes(10, name).bytes(6, text).0)
    }
}

#[derive(Default)]
struct Trace {
    packets: Message,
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
    (trace.tracks > 0).then_some(trace.packets.0)
}

/// It begins with a short packet, whose first field describes a track.
pub fn is_own_trace(start: &[u8]) -> bool {
    matches!(start, [0x0a, _, 0xe2, 0x03, ..] | [0x0a, 0x80..=0xff, _, 0xe2, 0x03, ..])
}

impl Trace {
    fn packet(&mut self, packet: Message) {
        self.packets = std::mem::take(&mut self.packets).bytes(1, packet.number(10, 1).0);
    }

    fn describe(&mut self, descriptor: Message) -> u64 {
        self.tracks += 1;
        self.packet(Message::default().bytes(60, descriptor.number(1, self.tracks).0));
        self.tracks
    }

    fn track(&mut self, parent: u64, name: &str) -> u64 {
        self.describe(Message::default().number(5, parent).bytes(2, name))
    }

    fn event(&mut self, track: u64, kind: Kind, seconds: f64, event: Message) {
        let event = event.number(9, kind as u64).number(11, track);
        self.packet(Message::default().number(8, (seconds * 1e9).round() as u64).bytes(11, event.0));
    }

    /// A counter keeps its value until the next, so repeats are left out.
    fn counter(&mut self, parent: u64, name: &str, values: impl IntoIterator<Item = (f64, i64)>) {
        let unit = Message::default().number(3, UNIT_BYTES);
        let track = self.describe(Message::default().number(5, parent).bytes(2, name).bytes(8, unit.0));
        let mut values: Vec<(f64, i64)> = values.into_iter().collect();
        values.dedup_by_key(|value| value.1);
        for (seconds, bytes) in values {
            self.event(track, Kind::Counter, seconds, Message::default().number(30, bytes as u64));
        }
    }

    fn process(&mut self, process: &ProcessReport, timeline: &Timeline, findings: &[Finding]) {
        let name = process.rank.map(|rank| format!("rank {rank}")).or(process.name.clone());
        // Perfetto takes pid 0, which is a snapshot's, for the kernel's idle task.
        let about = Message::default().number(1, process.pid.max(1).into()).bytes(6, name.unwrap_or_default());
        let root = self.describe(Message::default().bytes(3, about.0));
        for (kind, name) in [(EventKind::Death, "death"), (EventKind::Refusal, "refusals"), (EventKind::Mark, "marks")]
        {
            let mut track = None;
            for event in timeline.events.iter().filter(|event| event.kind == kind) {
                let track = *track.get_or_insert_with(|| self.track(root, name));
                self.event(track, Kind::Instant, event.seconds, Message::default().bytes(23, &event.label));
            }
        }
        let mut track = None;
        for finding in findings.iter().filter(|each| each.pid == process.pid || each.also_in.contains(&process.pid)) {
            let track = *track.get_or_insert_with(|| self.track(root, "findings"));
            self.event(track, Kind::Instant, timeline.ended, describe_finding(finding, process.pid));
        }
        self.looks(root, timeline);
        timeline.devices.iter().for_each(|device| self.device(root, device, timeline.began));
    }

    fn looks(&mut self, root: u64, timeline: &Timeline) {
        let columns = timeline.devices.iter().flat_map(|device| &device.columns).filter(|column| !column.is_estimate);
        let looks: BTreeMap<u64, _> = columns.map(|column| (column.seconds.to_bits(), column)).collect();
        let mut track = None;
        for look in looks.into_values() {
            let track = *track.get_or_insert_with(|| self.track(root, "looks"));
            self.event(track, Kind::Begin, look.seconds, Message::default().bytes(23, look.occasion));
            self.event(track, Kind::End, look.seconds + look.pause, Message::default());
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
            let group = self.track(root, &format!("{device} ledger at the latest look"));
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

fn describe_finding(finding: &Finding, pid: u32) -> Message {
    let severity = if finding.severity == Severity::Problem { "problem" } else { "note" };
    let name = format!("{severity}[{}]: {}", finding.cause.name, finding.summary);
    let details = [
        ("figures of", (finding.pid != pid).then(|| format!("pid {}", finding.pid))),
        ("held by", finding.holder.as_deref().map(str::to_owned)),
        ("allocated at", finding.allocated_at.as_ref().map(|place| format!("{}:{}", place.file, place.line))),
        ("why", Some(finding.why.clone())),
        ("fix", Some(finding.fix.clone())),
    ];
    let given = details.iter().filter_map(|(name, text)| Some((name, text.as_ref()?)));
    given.fold(Message::default().bytes(23, name), |event, (name, text)| event.with_detail(name, text))
}
