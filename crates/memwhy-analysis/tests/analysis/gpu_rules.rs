//! GPU rules on made-up recordings, for hardware and releases that the real fixtures do not cover.

use memwhy_analysis::{Thresholds, analyse};
use memwhy_record::*;
use memwhy_report::units::MIB;
use memwhy_report::{Finding, Report, RowKind, Severity};

fn gpu(index: u8, reported: Option<u64>, tensors: u64) -> GpuCensus {
    let parts = vec![Resident { region: Region::Tensors as i32, label: "parameters".to_owned(), bytes: tensors }];
    GpuCensus {
        device: Device::cuda(index).0,
        reported,
        reserved: tensors,
        parts,
        driver_watched: true,
        ..GpuCensus::default()
    }
}

fn report(gpus: Vec<GpuCensus>, start_up_mib: u64, setup: CudaSetup) -> Report {
    let milestone = |time, stage: Stage, mib| Milestone {
        time,
        stage: stage as i32,
        host_overhead: mib * MIB,
        ..Milestone::default()
    };
    let census = Census { resident: (500 + start_up_mib) * MIB, ..Census::default() };
    let process = Process {
        looks: vec![Look { time: 9.0, objects: 1, census: Some(census), gpus, ..Look::default() }],
        milestones: vec![milestone(1.0, Stage::Driver, 500), milestone(9.0, Stage::Look, 500 + start_up_mib)],
        cuda: Some(setup),
        ..Process::default()
    };
    let end = Some(RunEnd { time: 10.0, exit_code: Some(0), signal: None, ..RunEnd::default() });
    analyse(&[Recording { end, processes: vec![process], ..Recording::default() }], Thresholds::default())
}

fn problems(report: &Report) -> Vec<&Finding> {
    report.findings.iter().filter(|finding| finding.severity == Severity::Problem).collect()
}

fn lazy() -> CudaSetup {
    CudaSetup { driver_version: 13_000, build_version: "13.0".to_owned(), loads_lazily: true, gpus: Vec::new() }
}

#[test]
fn eager_loading_gets_the_variable_only_where_the_variable_helps() {
    let advice = |build: &str, driver_version, loads_lazily| {
        let setup = CudaSetup { driver_version, build_version: build.to_owned(), loads_lazily, ..lazy() };
        problems(&report(vec![gpu(0, Some(900 * MIB), MIB)], 2500, setup)).first().map(|finding| finding.fix.clone())
    };
    let upgrade = Some("Upgrade to a PyTorch built for CUDA 11.8 or later.".to_owned());
    assert_eq!(advice("11.1", 11_010, false), upgrade);
    assert_eq!(advice("11.7", 12_040, true), upgrade);
    assert_eq!(advice("11.8", 11_040, false).unwrap(), "Upgrade the NVIDIA driver to 520 or later.");
    assert_eq!(advice("12.1", 12_010, false).unwrap(), "Run with `CUDA_MODULE_LOADING=LAZY`.");
    assert_eq!(advice("12.1", 12_020, true), None);
}

#[test]
fn a_context_is_stray_only_beside_another_gpu_that_is_in_use() {
    let two = report(vec![gpu(0, Some(520 * MIB), 0), gpu(3, Some(900 * MIB), 300 * MIB)], 100, lazy());
    let found: Vec<_> =
        problems(&two).iter().map(|finding| (finding.cause.name, finding.device.to_string(), finding.bytes)).collect();
    assert_eq!(found, [("stray-context", "cuda:0".to_owned(), 520 * MIB)]);
    assert!(problems(&two)[0].fix.contains("cuda:3"));
    assert!(problems(&report(vec![gpu(0, Some(520 * MIB), 0)], 100, lazy())).is_empty());
}

#[test]
fn without_a_figure_from_nvml_the_ledger_says_so_and_is_not_zero() {
    let report = report(vec![gpu(0, None, 300 * MIB)], 100, lazy());
    let ledger = report.processes[0].ledgers.iter().find(|ledger| ledger.device == Device::cuda(0)).unwrap();
    assert_eq!((ledger.total_bytes, ledger.measure), (300 * MIB, "reserved"));
    assert!(ledger.rows.iter().all(|row| row.kind != RowKind::Context));
    assert!(report.caveats.iter().any(|caveat| caveat.contains("driver gives no figure")));
}
