//! Each recording's report is kept as text beside it, so that a change to any verdict shows in a review.
//! `INSTA_UPDATE=always cargo test -p memwhy-analysis` writes them anew.

use memwhy_analysis::{Thresholds, analyse};
use memwhy_report::{Report, units};

use crate::fixtures;

fn as_text(report: &Report) -> String {
    let mut lines = vec![format!("inconclusive: {}", report.inconclusive)];
    lines.extend(report.outcome.out_of_memory.map(|device| format!("out of memory: {device}")));
    for finding in &report.findings {
        lines.push(format!("{:?}[{}]: {}", finding.severity, finding.cause.name, finding.summary));
        lines.extend(finding.holder.iter().map(|holder| format!("  held by: {holder}")));
        lines.extend(finding.kept_at.iter().map(|place| format!("  kept: {}", place.short())));
        lines.extend(finding.allocated_at.iter().map(|place| format!("  allocated: {}", place.short())));
        lines.extend(finding.evidence.iter().map(|evidence| format!("  {}: {}", evidence.label, evidence.text)));
        lines.push(format!("  why: {}\n  fix: {}", finding.why, finding.fix));
        lines.extend(finding.further_advice().map(|advice| format!("  {}: {}", advice.label, advice.text)));
    }
    for settled in &report.settled {
        lines.push(format!("normal: {} {} {:?}", settled.holder, units::bytes(settled.bytes), settled.trend));
    }
    lines.extend(report.caveats.iter().map(|caveat| format!("caveat: {caveat}")));
    for ledger in report.processes.iter().take(2).flat_map(|process| &process.ledgers) {
        let kinds = ledger.by_kind().into_iter().map(|(kind, sum)| format!("{kind} {}", units::signed_bytes(sum)));
        lines.push(format!("{} {:?}: {}", ledger.device, ledger.moment, units::list(kinds)));
    }
    lines.join("\n")
}

#[test]
fn every_recording_gives_the_report_that_is_kept_beside_it() {
    for path in fixtures::paths() {
        let report = analyse(&[memwhy_record::read(&path).unwrap()], Thresholds::default());
        let name = path.file_stem().unwrap().to_str().unwrap();
        insta::with_settings!(
            { snapshot_path => path.parent().unwrap(), prepend_module_to_snapshot => false, omit_expression => true },
            { insta::assert_snapshot!(name, as_text(&report)) }
        );
    }
}
