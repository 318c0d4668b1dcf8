//! A holder that is trimmed whenever it is full, as a shuffle buffer is.
//!
//! A walk or a tick's floor finds it anywhere on a tooth, which would pass for a new height. Its ceiling tells more.

use super::Subject;
use super::series::Series;
use super::tuning::*;
use crate::evidence::{Counter, Level, Observed};

/// Whether its own sites came back to one ceiling for a good stretch of the work, with no floor creeping up beneath.
pub fn stays_under_ceiling(observed: &Observed, subject: &Subject, series: &Series, work: &Counter) -> bool {
    judge(observed, subject, series, work) == Some(true)
}

fn judge(observed: &Observed, subject: &Subject, series: &Series, work: &Counter) -> Option<bool> {
    let levels = Some(&series.levels).filter(|_| series.owns_sites)?;
    let top = levels.iter().map(|level| level.highest).max()?;
    let is_full = |level: &Level| level.highest >= share(SAME_SIZE_SHARE, top);
    // It may rise in the first of these ticks, and go for good in the last.
    let teeth = levels.iter().position(is_full)? + 1..levels.iter().rposition(is_full)?;
    let floor = |from: usize, until: usize| levels.get(from..until)?.iter().map(|level| level.lowest).min();
    let trough = floor(teeth.start, teeth.end)?;
    let is_trimmed = (share(EMPTIED_SHARE, top)..share(OWNING_SHARE, top)).contains(&trough);
    let is_long = work.during(teeth.start..=teeth.end) >= share(LAST_STRETCH_SHARE, work.total());
    // The teeth may instead be temporaries on top of a leak. Then no floor is as low as those before it, or as the holder was.
    let comes_back_down =
        floor(teeth.start.midpoint(teeth.end), teeth.end)? <= trough + share(LEAST_HEIGHT_SHARE, trough);
    let after_walk = floor(teeth.start.max(observed.moment(subject.look.time) + 1), teeth.end);
    let has_shrunk = after_walk.is_some_and(|floor| floor < share(SAME_SIZE_SHARE, subject.bytes));
    Some(is_trimmed && is_long && (comes_back_down || has_shrunk))
}
