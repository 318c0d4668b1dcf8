//! The heap walks that were skipped, given up or cut short.

use memwhy_record::{Process, WalkEvent, WalkStage};
use memwhy_report::units;

use crate::evidence::Observed;

/// The last event, if no walk was completed after it.
fn last_unfinished(process: &Process) -> Option<&WalkEvent> {
    let last = process.walk_events.last()?;
    // A look's time is that of its pause's beginning.
    let has_followed =
        |look: &memwhy_record::Look| look.time >= last.time && (look.objects > 0 || last.stage() == WalkStage::Began);
    (!process.looks.iter().any(has_followed)).then_some(last)
}

pub fn missed_the_last(process: &Process) -> bool {
    last_unfinished(process).is_some_and(|event| event.stage() != WalkStage::Began)
}

pub fn caveats(observed: &Observed) -> Vec<String> {
    let process = observed.process;
    let given_up = process.walk_events.iter().rfind(|event| event.stage() != WalkStage::Began);
    let mut caveats = Vec::from_iter(given_up.map(|event| {
        let left = units::bytes(event.headroom);
        let why = match event.stage() {
            WalkStage::MemoryRefused => "the kernel refused it memory".to_owned(),
            WalkStage::ProgramWaited => "the program needed the memory that the walk had".to_owned(),
            WalkStage::PausedTooLong => "the program had waited for as long as --max-pause allows".to_owned(),
            WalkStage::NoTurn => {
                format!("the {left} that was left had room for one walk at a time, and other processes were walking")
            }
            _ => format!("the {left} that was left was too little to walk it safely"),
        };
        let effect = match observed.walks().next_back() {
            None => "No holders are known".to_owned(),
            Some(walk) if walk.time < event.time => {
                format!("The holders are as they were after {}", units::duration(walk.time))
            }
            Some(_) => "A later walk succeeded".to_owned(),
        };
        format!(
            "memwhy gave up a walk of process {}'s heap after {}: {why}. {effect}.",
            process.pid,
            units::duration(event.time)
        )
    }));
    // It may have died for another's walk, too.
    let (recording, outcome) = (observed.run.recording, &observed.run.outcome);
    let killed_at = recording.kills.last().map_or(outcome.seconds, |kill| kill.time);
    let was_under_way = |began: f64, ended: f64| outcome.killed_for_memory && began <= killed_at && killed_at <= ended;
    let cut_short = last_unfinished(process).filter(|event| event.stage() == WalkStage::Began);
    if cut_short.is_some_and(|event| was_under_way(event.time.min(outcome.seconds), f64::INFINITY))
        || observed.walks().any(|walk| was_under_way(walk.time, walk.time + walk.duration))
    {
        caveats.push(format!(
            "memwhy was walking the heap of process {} at the kill. A walk takes memory of its own, so it may have brought the kill on sooner.",
            process.pid
        ));
    }
    caveats
}
