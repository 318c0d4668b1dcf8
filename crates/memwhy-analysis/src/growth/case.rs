//! A rise, with all the evidence that the questions about it draw on.

use memwhy_record::{Phase, Site};

use super::Subject;
use super::feeder::Feeder;
use super::rise::Rise;
use super::trend::Trend;
use super::uses::Uses;
use crate::evidence::Observed;

pub struct Case<'a> {
    pub observed: &'a Observed<'a>,
    pub subject: &'a Subject<'a>,
    pub trend: &'a Trend<'a>,
    pub rise: &'a Rise,
    pub feeder: Option<&'a Feeder<'a>>,
}

impl<'a> Case<'a> {
    pub fn new(observed: &'a Observed<'a>, subject: &'a Subject<'a>, trend: &'a Trend<'a>, rise: &'a Rise) -> Self {
        Self { observed, subject, trend, rise, feeder: trend.feeders.first() }
    }

    /// One for each of the lines that feed it.
    pub fn uses(&self) -> impl Iterator<Item = Uses<'a>> {
        let known = self.trend.feeders.iter().filter(|feeder| feeder.has_source());
        known.filter_map(|feeder| Some(Uses::new(self.observed, self.subject.held?, feeder, self.rise)))
    }

    pub fn main_site(&self) -> Option<&'a Site> {
        self.observed.site(self.subject.sites().next()?.site)
    }

    pub fn phase(&self) -> Option<Phase> {
        self.main_site().map(Site::phase)
    }
}
