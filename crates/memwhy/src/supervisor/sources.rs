//! Keeps the text of the user's files early in a run. People edit a script while it runs, and its outline is made
//! only at the end.

use std::path::Path;

use memwhy_source::Wanted;

/// Seconds into the run. Parts are small then, and nearly every file has been imported by the last.
const TIMES: [f64; 5] = [1.5, 5.0, 15.0, 45.0, 135.0];
/// A job's ranks run the same files.
const MOST_PARTS: usize = 4;

#[derive(Default)]
pub struct Sources {
    pub wanted: Wanted,
    rounds: usize,
}

impl Sources {
    pub fn keep_if_due(&mut self, recording: &Path, now: f64) {
        if TIMES.get(self.rounds).is_none_or(|&due| now < due) {
            return;
        }
        self.rounds += 1;
        for bytes in
            memwhy_record::part_files(recording).iter().take(MOST_PARTS).filter_map(|part| std::fs::read(part).ok())
        {
            memwhy_record::records(&bytes).filter_map(|record| record.body).for_each(|body| self.wanted.note(&body));
        }
        self.wanted.keep_texts();
    }
}
