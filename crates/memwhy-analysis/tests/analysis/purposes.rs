//! What is bounded, or collected and then used, on made-up recordings.

use memwhy_report::{Headline, Keeping, Severity};

use crate::made_up::*;

/// What becomes of 200 MiB that are kept in a loop with `within` as its last line, and `after` below it.
fn keeping(within: &str, after: &str) -> Option<Keeping> {
    let source =
        format!("kept = []\nfor batch in loader:\n decode(batch)\n kept.append(model(batch))\n {within}\n{after}");
    let mut job = Job::new(source.leak());
    job.repeat(200, |job, _| serve(job, 1.0));
    only_finding(job.exit()).keeping
}

#[test]
fn only_a_use_of_the_whole_after_the_loop_makes_a_result_of_a_leak() {
    for after in
        ["torch.save(torch.cat(kept), path)", "for part in kept: write(part)", "def save(): dump(kept)\nsave()"]
    {
        assert_eq!(keeping("pass", after), Some(Keeping::Collected), "{after}");
    }
    for after in
        ["", "print(len(kept))", "show(kept[-1])", "print(sum(x.nbytes for x in kept))", "def unused(): dump(kept)"]
    {
        assert_eq!(keeping("pass", after), Some(Keeping::Unexplained), "{after}");
    }
    assert_eq!(keeping("log(torch.cat(kept).mean())", ""), Some(Keeping::Unexplained));
    assert_eq!(keeping("save()", "def save(): dump(kept)\nsave()"), Some(Keeping::Unexplained));
    assert_eq!(keeping("train(random.sample(kept, 8))", ""), Some(Keeping::Collected));
}

#[test]
fn a_list_that_is_used_each_epoch_is_a_leak_unless_each_epoch_starts_a_new_one() {
    let first_epoch = |source| {
        let mut job = Job::new(source);
        job.repeat_part_of(1, 5, |job, _| job.repeat(200, |job, _| serve(job, 1.0)));
        let finding = only_finding(job.so_far());
        (finding.severity, mib(finding.final_bytes))
    };
    let carried_over =
        "kept = []\nfor epoch in epochs:\n for x in data:\n  decode(x)\n  kept.append(model(x))\n score(kept)";
    let made_anew =
        "for epoch in epochs:\n kept = []\n for x in data:\n  decode(x)\n  kept.append(model(x))\n score(kept)";
    assert_eq!(first_epoch(carried_over), (Severity::Problem, 1000));
    assert_eq!(first_epoch(made_anew), (Severity::Note, 200));
}

#[test]
fn a_limit_in_the_source_is_a_bound_until_it_has_been_passed() {
    assert_eq!(keeping("if len(kept) > 500: kept.pop(0)", ""), Some(Keeping::Bounded));
    assert_eq!(keeping("if len(kept) > 50: kept.pop(0)", ""), Some(Keeping::Unexplained));
}

const COLLECTING: &str = "for batch in loader:\n decode(batch)\n kept.append(model(batch))\ntorch.cat(kept)";

#[test]
fn a_result_that_nothing_reads_is_not_said_to_be_used_and_keeps_its_countdown() {
    let unread = "kept = [model(batch) for batch in loader]";
    for (source, is_read) in [(unread, false), ("kept = [model(batch) for batch in loader]\ntorch.cat(kept)", true)] {
        let mut job = Job::new(source);
        job.repeat(200, |job, _| job.keep("kept", "model(", 1.0));
        let report = report(job.exit());
        let note = &report.findings[0];
        assert_eq!(report.headline(), Headline::Healthy);
        assert_eq!((note.why.contains("uses"), note.seconds_to_limit.is_none()), (is_read, is_read));
    }
}

#[test]
fn results_are_a_note_whose_advice_keeps_them() {
    let mut job = Job::new(COLLECTING);
    job.repeat(200, |job, _| serve(job, 1.0));
    let report = report(job.exit());
    let note = &report.findings[0];
    assert_eq!((report.headline(), mib(note.final_bytes), note.seconds_to_limit), (Headline::Healthy, 200, None));
    assert!(note.fix.contains("allocate the whole result once") && !note.fix.contains("deque"), "{}", note.fix);
}

#[test]
fn results_that_will_not_fit_are_a_problem_before_they_fail() {
    let with_room = |mib| {
        let mut job = Job::new(COLLECTING);
        job.headroom_mib = mib;
        job.repeat_part_of(100, 1000, |job, _| serve(job, 1.0));
        let finding = only_finding(job.so_far());
        (finding.severity, finding.seconds_to_limit.is_some())
    };
    assert_eq!(with_room(1000.0), (Severity::Note, false));
    assert_eq!(with_room(800.0), (Severity::Problem, true));
}

#[test]
fn results_that_used_up_the_memory_are_a_problem() {
    let mut job = Job::new(COLLECTING);
    job.repeat_part_of(100, 1000, |job, _| serve(job, 1.0));
    assert_eq!(verdict(job.kill()), ["problem kept[*]"]);
}

#[test]
fn a_bounded_holder_has_its_final_size_and_no_countdown_unless_it_will_not_fit() {
    let with_room = |room| {
        let mut job = Job::new(SERVICE);
        (job.headroom_mib, job.capacities) = (room, [("kept", 1000)].into());
        job.repeat(100, |job, _| serve(job, 1.0));
        let finding = only_finding(job.exit());
        (finding.severity, mib(finding.final_bytes), finding.seconds_to_limit.is_some())
    };
    assert_eq!(with_room(1000.0), (Severity::Note, 1000, false));
    assert_eq!(with_room(800.0), (Severity::Problem, 1000, true));
}

#[test]
fn what_is_read_before_a_model_runs_is_loading_only_if_it_is_used() {
    let then = |source| {
        let mut job = Job::new(source);
        job.repeat(200, |job, _| job.keep("rows", "read", 1.0));
        job.repeat(50, |job, _| job.scratch("model(", 1.0));
        verdict(job.exit())
    };
    assert_eq!(
        then("rows = []\nfor path in paths:\n rows.append(read(path))\nfor row in rows:\n model(row)"),
        ["LevelledOff rows"]
    );
    assert_eq!(then("rows = [read(path) for path in paths]\nfor x in other:\n model(x)"), ["LevelledOff rows"]);
    assert_eq!(
        then("rows = []\nfor path in paths:\n rows.append(read(path))\nfor x in other:\n model(x)"),
        ["problem rows[*]"]
    );
}

#[test]
fn what_the_program_lets_go_of_is_normal() {
    let mut job = service(200, |_| 1.0);
    job.trim("kept", 0);
    job.repeat(50, |job, _| job.scratch("evaluate", 1.0));
    assert_eq!(verdict(job.exit()), ["Released kept"]);
}
