//! Prometheus's text format. No label has a path or a pid, so the series stay few.

use memwhy_analysis::gauges::Gauges;
use memwhy_report::Severity;
use prometheus::{GaugeVec, Opts, Registry, TextEncoder};

pub fn is_own_text(start: &[u8]) -> bool {
    start.starts_with(b"# HELP memwhy_")
}

/// node_exporter joins all of a folder's files, and drops a series that two have. So each file's has its `run` as a label.
pub fn metrics(gauges: &Gauges, run: Option<&str>) -> String {
    let labels = run.map(|run| [("run".to_owned(), run.to_owned())].into());
    let registry = Registry::new_custom(None, labels).unwrap_or_default();
    let add = |name: &str, help: &str, labels: &[&str], values: Vec<(Vec<String>, f64)>| {
        let Ok(family) = GaugeVec::new(Opts::new(name, help), labels) else { return };
        values.into_iter().for_each(|(labels, value)| family.with_label_values(&labels).add(value));
        let _ = registry.register(Box::new(family));
    };
    let rank = |rank: Option<u32>| rank.map_or(String::new(), |rank| rank.to_string());
    let rows =
        gauges.rows.iter().map(|it| (vec![it.device.to_string(), it.kind.to_string(), rank(it.rank)], it.bytes as f64));
    add(
        "memwhy_memory_bytes",
        "The ledger, summed over the live processes of a rank.",
        &["device", "kind", "rank"],
        rows.collect(),
    );
    let severity = |severity| if severity == Severity::Problem { "problem" } else { "note" };
    let findings = gauges.findings.iter().map(|it| {
        (
            vec![it.cause.to_owned(), severity(it.severity).to_owned(), it.device.to_string(), rank(it.rank)],
            it.bytes as f64,
        )
    });
    add(
        "memwhy_finding_bytes",
        "What each finding is about.",
        &["cause", "severity", "device", "rank"],
        findings.collect(),
    );
    let times = gauges.seconds_to_limit.iter().map(|(device, &seconds)| (vec![device.to_string()], seconds));
    add(
        "memwhy_time_to_limit_seconds",
        "Until the device is full, if what grows goes on.",
        &["device"],
        times.collect(),
    );
    let room = gauges.limit.iter().map(|limit| (vec!["host".to_owned()], limit.headroom as f64));
    add("memwhy_headroom_bytes", "What the tightest limit still allows.", &["device"], room.collect());
    let is_unsure = vec![(Vec::new(), f64::from(u8::from(gauges.is_inconclusive)))];
    add("memwhy_inconclusive", "1 while having no problem is no clean bill of health.", &[], is_unsure);
    TextEncoder::new().encode_to_string(&registry.gather()).unwrap_or_default()
}
