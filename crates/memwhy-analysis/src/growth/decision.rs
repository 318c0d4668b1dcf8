//! From a trend to a decision: what the memory is for, how large it will get, and whether that is a problem.
//!
//! The questions are asked in order, and the first answer stands. None overrules another.

use memwhy_report::{Keeping, Settling};

use super::bound::Bound;
use super::case::Case;
use super::feeder::Feeder;
use super::pace::{self, Pace};
use super::rise::Rise;
use super::trend::{Shape, Trend};
use super::tuning::*;
use super::{Reason, Subject, appending};
use crate::evidence::Observed;

#[derive(Clone)]
pub struct Decision {
    /// The most that it held.
    pub largest: u64,
    pub course: Course,
    pub reasons: Vec<Reason>,
}

#[derive(Clone)]
pub enum Course {
    /// It is no matter for a report.
    Still,
    /// It grew, and that was normal.
    Settled(Settling, u64),
    Growing(Growing),
}

#[derive(Clone)]
pub struct Growing {
    pub grown: u64,
    pub keeping: Keeping,
    pub bound: Option<Bound>,
    /// The place of the statement that uses it.
    pub used_at: Option<String>,
    /// It has neither a bound nor a use, so nothing says that the program meant it to stop where it did.
    pub is_open_ended: bool,
    pub pace: Option<Pace>,
    pub bytes_per_second: f64,
    /// At its bound, or at the end of its loop.
    pub final_bytes: Option<u64>,
    /// Its thread has left the loop.
    pub is_over: bool,
}

impl Decision {
    pub fn unjudged(bytes: u64) -> Self {
        Self { largest: bytes, course: Course::Still, reasons: Vec::new() }
    }

    fn still(largest: u64, reason: Reason) -> Self {
        Self { largest, course: Course::Still, reasons: vec![reason] }
    }

    pub fn growing(&self) -> Option<&Growing> {
        if let Course::Growing(growing) = &self.course { Some(growing) } else { None }
    }

    pub fn grown(&self) -> u64 {
        self.growing().map_or(0, |growing| growing.grown)
    }

    /// For a holder that a library is known to keep within bounds.
    pub fn bound(&mut self, reason: Reason) {
        if let Course::Growing(growing) = &mut self.course {
            (growing.keeping, growing.is_open_ended, growing.final_bytes) = (Keeping::Bounded, false, None);
            self.reasons = vec![reason];
        }
    }

    /// For a holder that is credited with more than the walk found in it.
    pub fn scale(&mut self, factor: f64) {
        self.largest = share(factor, self.largest);
        if let Course::Growing(growing) = &mut self.course {
            (growing.grown, growing.bytes_per_second) =
                (share(factor, growing.grown), factor * growing.bytes_per_second);
            growing.final_bytes = growing.final_bytes.map(|bytes| share(factor, bytes));
            growing.pace.iter_mut().for_each(|pace| pace.bytes_each *= factor);
            for reason in &mut self.reasons {
                if let Reason::RoseWithItsLoop(grown, _) = reason {
                    *grown = growing.grown;
                }
            }
        }
    }

    /// For growth that went on at its pace beyond what was measured.
    pub fn extend(&mut self, factor: f64) {
        self.largest = share(factor, self.largest);
        if let Course::Growing(growing) = &mut self.course {
            growing.final_bytes = growing.final_bytes.map(|bytes| bytes.max(self.largest));
        }
    }
}

/// `is_wasteful` says that the bytes are not the data itself but what it drags along, such as graphs or the storages
/// behind views. No use of the data excuses those.
pub fn decide(observed: &Observed, subject: &Subject, trend: &Trend, is_wasteful: bool) -> Decision {
    let mut decision = decide_on_gain(observed, subject, trend, is_wasteful);
    let past = subject.past;
    decision.largest += past.bytes;
    if let Course::Growing(growing) = &mut decision.course {
        growing.final_bytes = growing.final_bytes.map(|bytes| bytes.saturating_add(past.bytes));
        if past.is_alike && past.bytes > 0 {
            growing.grown += past.bytes;
            decision.reasons.push(Reason::HadMoreOfTheSame(past.bytes));
        }
    }
    decision
}

fn decide_on_gain(observed: &Observed, subject: &Subject, trend: &Trend, is_wasteful: bool) -> Decision {
    let mut by_trend = decide_by_trend(observed, subject, trend, is_wasteful);
    let Some(pace) = appending::pace(observed, subject) else { return by_trend };
    if let Course::Growing(growing) = &mut by_trend.course {
        growing.pace.get_or_insert(pace);
        return by_trend;
    }
    let growing = Growing {
        grown: subject.bytes,
        keeping: Keeping::Unexplained,
        bound: None,
        used_at: None,
        is_open_ended: true,
        pace: Some(pace),
        bytes_per_second: 0.0,
        final_bytes: None,
        is_over: false,
    };
    Decision { largest: subject.bytes, course: Course::Growing(growing), reasons: vec![Reason::Appended] }
}

fn decide_by_trend(observed: &Observed, subject: &Subject, trend: &Trend, is_wasteful: bool) -> Decision {
    let largest = trend.series.largest;
    let settled = |settling, rise: &Rise, reason| Decision {
        largest,
        course: Course::Settled(settling, rise.bytes()),
        reasons: vec![reason],
    };
    let (rise, stopped_by) = match &trend.shape {
        Shape::Still(reason) => return Decision::still(largest, reason.clone()),
        Shape::Settled(rise, ..) | Shape::Rising(rise, _)
            if let Some(reason) = Case::new(observed, subject, trend, rise).is_no_accumulation() =>
        {
            return Decision::still(largest, reason);
        }
        Shape::Settled(rise, settling, reason) => return settled(*settling, rise, reason.clone()),
        Shape::Rising(rise, stopped_by) => (rise, stopped_by),
    };
    let case = Case::new(observed, subject, trend, rise);
    if let Some((settling, reason)) = case.came_to_a_proper_end(is_wasteful) {
        return settled(settling, rise, reason);
    }
    let place = case.feeder.and_then(|feeder| feeder.loops.first()).map(|each| each.place());
    let mut reasons = vec![Reason::RoseWithItsLoop(trend.grown(), place)];
    reasons.extend(stopped_by.clone());
    let (keeping, bound, reason) = case.purpose(is_wasteful);
    let used_at = if let Reason::Used(place) = &reason { place.clone() } else { None };
    let is_open_ended = keeping == Keeping::Unexplained || matches!(reason, Reason::Unread);
    reasons.push(reason);
    let is_over = case.feeder.is_some_and(Feeder::is_over);
    let growing = Growing {
        grown: trend.grown(),
        pace: pace::of(observed, subject, trend, rise),
        bytes_per_second: rise.bytes().min(largest) as f64 / observed.seconds_of(rise.ticks()).max(f64::EPSILON),
        final_bytes: case.final_bytes(keeping, bound.as_ref(), is_over),
        keeping,
        bound,
        used_at,
        is_open_ended,
        is_over,
    };
    Decision { largest, course: Course::Growing(growing), reasons }
}
