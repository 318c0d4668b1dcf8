//! One table of places for a whole job, since its ranks run the same code.

use std::collections::BTreeMap;

use memwhy_record::Frame;
use memwhy_report::Place;
use serde::Serialize;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Location {
    #[serde(flatten)]
    pub place: Place,
    /// In the user's own code.
    pub own: bool,
}

#[derive(Default)]
pub struct Places {
    /// Timelines refer to these by index.
    pub all: Vec<Location>,
    indices: BTreeMap<Location, usize>,
}

impl Places {
    /// The index of a place that a finding could name.
    pub fn of_place(&mut self, place: Place) -> usize {
        self.index(Location { place, own: true })
    }

    pub(super) fn of_frame(&mut self, frame: &Frame) -> usize {
        self.index(Location { place: frame.into(), own: frame.own })
    }

    fn index(&mut self, location: Location) -> usize {
        *self.indices.entry(location).or_insert_with_key(|location| {
            self.all.push(location.clone());
            self.all.len() - 1
        })
    }
}
