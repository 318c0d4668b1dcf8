//! `--accept`.

use memwhy_analysis::{Acceptance, accept};
use memwhy_record::Recording;
use memwhy_report::Headline;

use crate::fixtures;
use crate::made_up::*;

fn is_accepted(recording: &Recording, pattern: &str) -> bool {
    let mut report = report(recording.clone());
    accept(&mut report, &[pattern.parse().unwrap()]);
    report.headline() == Headline::Healthy
}

#[test]
fn a_pattern_matches_whole_steps_of_a_path() {
    let recording = fixtures::read("cpu/far_from_allocation");
    for pattern in ["recsys.events._handlers['end'][*]", "_handlers", "recsys.*", "_handlers['end']", "*handl?rs*"] {
        assert!(is_accepted(&recording, pattern), "{pattern}");
    }
    for pattern in ["handlers", "_handlers['start']", "other.*"] {
        assert!(!is_accepted(&recording, pattern), "{pattern}");
    }
    assert!(is_accepted(&fixtures::read("cpu/native_library_leak"), "libsensor*"));
}

#[test]
fn a_holder_is_accepted_up_to_its_size_and_not_once_the_memory_has_run_out() {
    let recording = service(200, |_| 1.0).exit();
    assert!(is_accepted(&recording, "kept=200MiB") && is_accepted(&recording, "kept = 0.3 GB"));
    assert!(!is_accepted(&recording, "kept=199MiB"));
    assert!(!is_accepted(&service(200, |_| 1.0).kill(), "kept"));
}

#[test]
fn a_size_needs_its_unit() {
    for text in ["kept=500", "kept=lots", "kept=", "=1GiB", ""] {
        assert!(text.parse::<Acceptance>().is_err(), "{text}");
    }
    assert!("cache['a=b']".parse::<Acceptance>().is_ok());
}
