//! `diff` says `fixed` only if the bytes per iteration fell.

use memwhy_analysis::Thresholds;
use memwhy_analysis::diff::{Verdict, diff};

use crate::made_up::*;

fn after(job: Job) -> (Verdict, String) {
    let found = diff(&service(400, |_| 1.0).exit(), &job.exit(), Thresholds::default()).0;
    (found.verdict, found.summary)
}

#[test]
fn a_leak_that_is_gone_or_bounded_is_fixed() {
    assert_eq!(after(service(400, |_| 0.0)).0, Verdict::Fixed);
    let mut bounded = Job::new(SERVICE);
    bounded.capacities.insert("kept", 500);
    bounded.repeat(400, |job, _| serve(job, 1.0));
    assert_eq!(after(bounded).0, Verdict::Fixed);
}

#[test]
fn a_shorter_run_of_the_same_leak_is_not_fixed() {
    for requests in [40, 12] {
        let (verdict, summary) = after(service(requests, |_| 1.0));
        assert_eq!(verdict, Verdict::NotFixed);
        assert!(summary.contains("still grows by 1.0 MiB per"), "{summary}");
    }
    assert_eq!(after(service(2, |_| 1.0)).0, Verdict::Unconfirmed);
}

#[test]
fn a_later_phase_does_not_fix_a_leak() {
    let mut job = service(400, |_| 1.0);
    job.repeat(5000, |job, _| job.scratch("evaluate(model(", 3.0));
    assert_eq!(after(job).0, Verdict::NotFixed);
}

#[test]
fn a_smaller_leak_is_said_to_remain_whether_or_not_it_is_still_a_problem() {
    for (each, words) in [(0.5, "512 KiB per"), (0.025, "26 KiB per")] {
        let (verdict, summary) = after(service(400, |_| each));
        assert_eq!(verdict, Verdict::PartlyFixed);
        assert!(summary.contains("A smaller leak remains") && summary.contains(words), "{summary}");
    }
}
