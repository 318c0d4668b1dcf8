//! A process's ledgers: a line for each kind of row, with its largest labels.

use std::collections::BTreeMap;

use memwhy_record::Device;
use memwhy_report::units::{MIB, bytes, duration, list, signed_bytes};
use memwhy_report::{Ledger, Moment, Part, ProcessReport, Report, Row, RowKind};

use super::page::{BOLD, DIM, Page, paint, plain};

const MOST_LABELS: usize = 4;
const MOST_IN_SUMMARY: usize = 3;

/// `pid 42 (rank 1)`.
pub fn process_name(process: &ProcessReport) -> String {
    let detail = process.rank.map(|rank| format!("rank {rank}")).or(process.name.clone());
    format!("pid {}{}", process.pid, detail.map_or(String::new(), |detail| format!(" ({detail})")))
}

pub fn last_ledgers(process: &ProcessReport) -> impl Iterator<Item = &Ledger> {
    process.ledgers.iter().filter(|ledger| ledger.moment == Moment::Last)
}

pub fn parts(parts: &[Part], most: usize) -> String {
    let listed = parts
        .iter()
        .take(most)
        .filter(|part| part.bytes >= MIB)
        .map(|part| format!("{} {}", part.name, bytes(part.bytes)));
    listed.collect::<Vec<_>>().join(", ")
}

/// Where the memory went, in a line for each device of the largest process.
pub fn write_summary(page: &mut Page, report: &Report) {
    let size = |process: &&ProcessReport| process.ledgers.iter().map(|ledger| ledger.total_bytes).max();
    let ledgers = report
        .processes
        .iter()
        .filter(|process| process.examined)
        .max_by_key(size)
        .into_iter()
        .flat_map(|it| &it.ledgers);
    for ledger in ledgers.filter(|ledger| ledger.moment == Moment::Peak).rev() {
        let mut sums: BTreeMap<String, i64> = BTreeMap::new();
        ledger.rows.iter().for_each(|row| *sums.entry(in_words(row)).or_default() += row.bytes);
        let mut parts: Vec<_> = sums.into_iter().filter(|(_, sum)| *sum >= ledger.total_bytes as i64 / 10).collect();
        parts.sort_by_key(|(_, sum)| std::cmp::Reverse(*sum));
        let parts =
            list(parts.iter().take(MOST_IN_SUMMARY).map(|(name, sum)| format!("{} of {name}", signed_bytes(*sum))));
        let place = super::place_of(ledger.device);
        let parts = if parts.is_empty() { parts } else { format!(", with {parts}") };
        let mut line = format!("{place} peaked at {}{parts}.", bytes(ledger.total_bytes));
        let tree = report.trees.iter().max_by_key(|tree| tree.proportional_bytes);
        if let Some(tree) =
            tree.filter(|it| ledger.device == Device::HOST && it.proportional_bytes > ledger.total_bytes)
        {
            let total = bytes(tree.proportional_bytes);
            line += &format!(" That is in the largest of {} processes, which had {total} together.", tree.processes);
        }
        page.wrapped("", 2, &line);
    }
}

fn in_words(row: &Row) -> String {
    match (row.kind, row.label.as_deref()) {
        (RowKind::Tensors, None | Some("other")) => "other tensors",
        (RowKind::Tensors, Some(role)) => role,
        (RowKind::Foreign, _) => "other libraries' memory",
        (RowKind::NativeHeap, _) => "native libraries' memory",
        (RowKind::MappedFiles, _) => "libraries and other mapped files",
        (RowKind::AllocatorFree, _) => "freed heap",
        (RowKind::PythonObjects, _) => "Python objects",
        (RowKind::Cache, _) => "PyTorch's cache",
        (RowKind::Context, _) => "CUDA context",
        (RowKind::Memwhy, _) => "memwhy's own",
        (RowKind::Unexplained | RowKind::Pinned, _) => return format!("{} memory", row.kind),
        (kind, _) => return kind.name().replace('-', " "),
    }
    .to_owned()
}

/// A ledger that is not `in_full` has only its total.
pub fn write(page: &mut Page, process: &ProcessReport, name_it: bool, in_full: impl Fn(Device) -> bool) {
    for ledger in last_ledgers(process) {
        let peak = process.ledgers.iter().find(|other| other.moment == Moment::Peak && other.device == ledger.device);
        let higher = peak.filter(|peak| peak.total_bytes > ledger.total_bytes + ledger.total_bytes / 20);
        let lead = format!("{}  ", paint(BOLD, &ledger.device.to_string()));
        let in_ram = if ledger.device == Device::HOST { " in RAM" } else { "" };
        let mut heading = format!("{} {}{in_ram}", bytes(ledger.total_bytes), ledger.measure);
        if let Some(peak) = higher {
            heading += &format!(" after {}, {} at the peak", duration(ledger.seconds), bytes(peak.total_bytes));
        }
        page.gap();
        match name_it {
            true => page.with_aside(&lead, 2, &heading, &process_name(process)),
            false => page.wrapped(&lead, 2, &heading),
        }
        if !in_full(ledger.device) {
            continue;
        }
        write_rows(page, ledger);
        let tensors_now: i64 = ledger
            .rows
            .iter()
            .filter(|row| matches!(row.kind, RowKind::Tensors | RowKind::Arrays))
            .map(|row| row.bytes)
            .sum();
        let tensor_peak = process
            .peaks
            .iter()
            .find(|peak| peak.device == ledger.device && peak.bytes as i64 > tensors_now + 32 * MIB as i64);
        if let Some(peak) = tensor_peak {
            let has_roles = peak.by_role.iter().any(|part| part.name != "other" && part.bytes >= MIB);
            let roles = if has_roles { format!(": {}", parts(&peak.by_role, 6)) } else { String::new() };
            page.wrapped("  ", 2, &format!("Tensors and arrays peaked at {}{roles}.", bytes(peak.bytes)));
        }
    }
}

fn write_rows(page: &mut Page, ledger: &Ledger) {
    let rows = &ledger.rows;
    for (kind, sum) in ledger.by_kind() {
        let lead = format!("{:>10}  {kind:16}", signed_bytes(sum));
        let labelled = rows.iter().filter(|row| row.kind == kind && row.bytes >= (MIB as i64).max(sum / 20));
        let mut labels = String::new();
        for row in
            labelled.filter(|row| row.label.as_deref() != Some("other") || row.bytes < sum * 19 / 20).take(MOST_LABELS)
        {
            let Some(label) = &row.label else { continue };
            let item =
                format!("{}{} {}", if labels.is_empty() { "" } else { ", " }, plain(label), signed_bytes(row.bytes));
            if lead.len() + labels.len() + item.len() > page.width {
                break;
            }
            labels += &item;
        }
        let fits = |gloss: &&str| lead.len() + gloss.len() <= page.width;
        let remark = if labels.is_empty() { gloss(kind).filter(fits).unwrap_or_default() } else { &labels };
        page.line(if remark.is_empty() { lead } else { lead + &paint(DIM, remark) });
    }
}

/// For the rows whose names mean nothing to a newcomer.
fn gloss(kind: RowKind) -> Option<&'static str> {
    match kind {
        RowKind::AllocatorFree => Some("freed, and kept by malloc"),
        RowKind::NativeHeap => Some("C and C++ libraries' own"),
        RowKind::Context => Some("CUDA's own overhead"),
        _ => None,
    }
}
