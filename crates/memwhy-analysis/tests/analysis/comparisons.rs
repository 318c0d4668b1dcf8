//! `diff`, `try` and the early warning, on recordings from a real GPU.

use memwhy_analysis::diff::{Verdict, diff};
use memwhy_analysis::forecast::forecast;
use memwhy_analysis::trials::{Surroundings, Trial, compare, suggest};
use memwhy_analysis::{Thresholds, analyse};
use memwhy_record::Recording;
use memwhy_report::{Report, RowKind};

fn read(name: &str) -> (Recording, Report) {
    let recording = crate::fixtures::read(name);
    let report = analyse(std::slice::from_ref(&recording), Thresholds::default());
    (recording, report)
}

#[test]
fn eager_loading_is_the_first_culprit_of_what_it_costs() {
    let found = diff(&read("eager_module_loading-fixed").0, &read("eager_module_loading").0, Thresholds::default()).0;
    assert_eq!((found.verdict, found.ledger[0].kind), (Verdict::NewProblem, RowKind::GpuDriver));
    assert_eq!(found.environment[0].name, "CUDA_MODULE_LOADING");
}

#[test]
fn the_setting_that_mends_a_fault_is_suggested_and_judged_best() {
    let mends = [("eager_module_loading", "CUDA_MODULE_LOADING=LAZY"), ("cuda_fragmentation", "expandable segments")];
    for (name, expected) in mends {
        let (broken, mended) = (read(name), read(&format!("{name}-fixed")));
        let settings = suggest(&broken.0, &broken.1, &Surroundings::default(), false);
        let setting = settings.into_iter().find(|setting| setting.name == expected);
        assert!(setting.is_some(), "{name}");
        let trials =
            vec![Trial::new(None, &broken.0, &broken.1, false), Trial::new(setting, &mended.0, &mended.1, false)];
        assert_eq!(compare(trials, Vec::new()).best, Some(1), "{name}");
    }
}

#[test]
fn a_leak_on_a_gpu_is_forecast_only_when_the_card_is_near_enough_to_full() {
    let with_room = |name: &str, room: u64| {
        let mut recording = read(name).0;
        for gpu in recording.processes.iter_mut().flat_map(|process| &mut process.looks).flat_map(|look| &mut look.gpus)
        {
            gpu.card_bytes = gpu.card_used.map(|used| used + room);
        }
        forecast(&recording, Thresholds::default(), &[], None).map(|forecast| forecast.finding.device.to_string())
    };
    assert_eq!(with_room("gp_prediction_cache", 100 << 20).as_deref(), Some("cuda:0"));
    assert_eq!(with_room("gp_prediction_cache", 70 << 30), None);
    assert_eq!(with_room("healthy_training", 100 << 20), None);
}
