//! Any worker of a pool may get any task, so what each has set up once, in a global, is the same in all.

use memwhy_record::{HolderKind, Site, Usage};

use crate::evidence::{Held, Line, Observed, mentions_where};
use crate::growth::{self, Reason, Subject, Trend};

/// The loops in which the workers of `multiprocessing`, `concurrent.futures` and joblib take their tasks.
const TASK_LOOPS: [(&str, &str); 3] = [
    ("/multiprocessing/pool.py", "worker"),
    ("/concurrent/futures/process.py", "_process_worker"),
    ("/loky/process_executor.py", "_process_worker"),
];
/// The starts of the names of functions that read a file: `pickle.load`, `read_csv`, `numpy.fromfile`.
const READERS: [&str; 3] = ["load", "read", "fromfile"];

pub(super) fn is_set_up_once(worker: &Observed, held: Held, site: &Site) -> bool {
    let mut frames = worker.process.sites.values().flat_map(|site| &site.frames);
    let is_made_once = || {
        let subject = Subject::of_holder(worker, held, &[]);
        let decision = growth::decide(worker, &subject, &Trend::of(worker, &subject), false);
        matches!(decision.reasons.first(), Some(Reason::NotRepeated | Reason::Imported))
    };
    held.root().kind() == HolderKind::Globals
        && site.frames.iter().any(|frame| frame.own)
        && frames
            .any(|it| TASK_LOOPS.iter().any(|(file, function)| it.file.ends_with(file) && it.function == *function))
        && is_made_once()
}

/// What is not read from a file may be each worker's scratch space.
pub(super) fn is_read_from_file(worker: &Observed, site: &Site) -> bool {
    let recording = worker.run.recording;
    let reads = mentions_where(recording, |it| {
        it.usage() == Usage::Call && READERS.iter().any(|reader| it.name.starts_with(reader))
    });
    let line = site.frames.iter().find_map(|frame| Line::of(recording, frame));
    line.is_some_and(|line| reads.iter().any(|call| call.is_statement_of(line)))
}
