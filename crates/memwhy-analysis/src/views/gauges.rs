//! A job's figures as of now, for a dashboard. Walks are rare, so the last ledger is brought up to date from the ticks.

use std::collections::BTreeMap;

use memwhy_record::{Device, Limit, Recording, SiteKind, Tick};
use memwhy_report::{Moment, ProcessReport, Report, RowKind, Severity};

use crate::Thresholds;
use crate::evidence::{Observed, Run};

pub struct Gauges {
    pub rows: Vec<RowGauge>,
    pub findings: Vec<FindingGauge>,
    pub seconds_to_limit: BTreeMap<Device, f64>,
    pub limit: Option<Limit>,
    pub is_inconclusive: bool,
}

pub struct RowGauge {
    pub device: Device,
    pub kind: RowKind,
    pub rank: Option<u32>,
    pub bytes: u64,
}

pub struct FindingGauge {
    pub cause: &'static str,
    pub severity: Severity,
    pub device: Device,
    pub rank: Option<u32>,
    pub bytes: u64,
}

impl Gauges {
    /// `report` is that of `recording`.
    pub fn of(recording: &Recording, report: &Report) -> Self {
        let run = Run::new(recording, Thresholds::default());
        let last_sweep = recording.sweeps.iter().rfind(|sweep| !sweep.processes.is_empty());
        let is_alive =
            |observed: &Observed| observed.process.samples.last().map(|it| it.0) == last_sweep.map(|it| it.time);
        let alive = run.processes().zip(&report.processes).filter(|(observed, _)| is_alive(observed));
        let rows = alive.flat_map(|(observed, described)| {
            rows_now(&observed, described).into_iter().map(|((device, kind), bytes)| RowGauge {
                device,
                kind,
                rank: described.rank,
                bytes,
            })
        });
        let rank_of = |pid: u32| report.processes.iter().find(|process| process.pid == pid)?.rank;
        let findings = report.findings.iter().map(|it| FindingGauge {
            cause: it.cause.name,
            severity: it.severity,
            device: it.device,
            rank: rank_of(it.pid),
            bytes: it.bytes,
        });
        let mut seconds_to_limit = BTreeMap::new();
        for (device, seconds) in report.findings.iter().filter_map(|it| Some((it.device, it.seconds_to_limit?))) {
            seconds_to_limit.entry(device).and_modify(|least| *least = seconds.min(*least)).or_insert(seconds);
        }
        let (rows, findings) = (rows.collect(), findings.collect());
        Self { rows, findings, seconds_to_limit, limit: run.limit.cloned(), is_inconclusive: report.inconclusive }
    }
}

type Rows<Bytes> = BTreeMap<(Device, RowKind), Bytes>;

fn add_tracked(rows: &mut Rows<i64>, observed: &Observed, tick: Option<&Tick>, sign: i64) {
    for (site, level) in
        tick.iter().flat_map(|tick| &tick.sites).filter_map(|level| Some((observed.site(level.of)?, level)))
    {
        let kind = match site.kind() {
            SiteKind::Mapping => continue,
            SiteKind::Tensor => RowKind::Tensors,
            SiteKind::Array => RowKind::Arrays,
            SiteKind::Python => RowKind::PythonObjects,
            SiteKind::Pinned => RowKind::Pinned,
            SiteKind::Native if site.device == Device::HOST.0 => RowKind::NativeHeap,
            SiteKind::Native => RowKind::Foreign,
        };
        let change = sign * level.lowest as i64;
        *rows.entry((Device(site.device), kind)).or_default() += change;
        // It came out of what the allocator had spare, or went back to that.
        let spare = if site.device == Device::HOST.0 { RowKind::AllocatorFree } else { RowKind::Cache };
        *rows.entry((Device(site.device), spare)).or_default() -= if kind == RowKind::Foreign { 0 } else { change };
    }
}

fn rows_now(observed: &Observed, described: &ProcessReport) -> Rows<u64> {
    let mut rows = Rows::new();
    for ledger in described.ledgers.iter().filter(|ledger| ledger.moment == Moment::Last) {
        ledger.rows.iter().for_each(|row| *rows.entry((ledger.device, row.kind)).or_default() += row.bytes);
    }
    add_tracked(&mut rows, observed, observed.last_look().and_then(|look| observed.tick_at(look.time)), -1);
    add_tracked(&mut rows, observed, observed.process.ticks.last(), 1);
    rows.remove(&(Device::HOST, RowKind::Unexplained));
    let mut rows: Rows<u64> = rows.into_iter().map(|(row, bytes)| (row, bytes.max(0) as u64)).collect();
    let known: u64 = rows.iter().filter(|((device, _), _)| *device == Device::HOST).map(|(_, bytes)| bytes).sum();
    let resident = observed.process.samples.last().map_or(known, |(_, sample)| sample.resident);
    let free = rows.entry((Device::HOST, RowKind::AllocatorFree)).or_default();
    *free = free.saturating_sub(known.saturating_sub(resident));
    rows.insert((Device::HOST, RowKind::Unexplained), resident.saturating_sub(known));
    rows
}
