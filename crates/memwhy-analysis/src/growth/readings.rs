//! How far the feeding loops had got at each walk, from the iterators that it found in their frames.

use memwhy_record::{Look, Position};

use super::Subject;
use super::feeder::{Feeder, LoopAt};
use super::rise::Rise;
use crate::evidence::{Line, Observed};

/// The subject's size at one walk, and how far each of the feeder's loops had got, innermost first.
pub struct Reading {
    pub bytes: u64,
    positions: Vec<Option<Position>>,
}

impl Reading {
    /// The iterations of this loop so far, and those of the loops around it.
    pub fn iterations(&self, level: usize) -> Option<(u64, Vec<Option<u64>>)> {
        let (own, outer) = self.positions.get(level..)?.split_first()?;
        Some(((*own)?.iterations?, outer.iter().map(|it| it.map(|position| position.taken)).collect()))
    }

    /// The fraction of all the loops' work that is done, if each has a known end.
    pub fn fraction_done(&self) -> Option<f64> {
        self.positions.iter().try_fold(1.0, |of_current, position| {
            let Position { taken, left, .. } = (*position)?;
            Some((taken.checked_sub(1)? as f64 + of_current) / (taken as f64 + left? as f64))
        })
    }
}

/// Those of the walks that were taken in one of the loops, while the subject rose.
pub fn readings(observed: &Observed, subject: &Subject, feeder: &Feeder, rise: &Rise) -> Vec<Reading> {
    let read = |(look, &(_, bytes)): (&Look, &(f64, u64))| {
        let position = |each: &LoopAt| {
            Line::running_loops(observed.run.recording, look)
                .find_map(|(line, code, position)| (each.has(line) && code == each.code).then_some(position))
        };
        let positions: Vec<_> = feeder.loops.iter().map(position).collect();
        let is_start = rise.base == 0 && observed.baseline().is_some_and(|baseline| std::ptr::eq(baseline, look));
        let is_in_rise = (bytes > rise.base || is_start)
            && observed.moment(look.time) <= rise.last().tick + 1
            && positions.iter().any(Option::is_some);
        is_in_rise.then_some(Reading { bytes, positions })
    };
    observed.walks().zip(&subject.sightings).filter_map(read).collect()
}
