//! Whether a library's local variable is the result of the user's call, as the list in which `encode()` gathers its batches is.

use memwhy_record::Usage;

use super::case::Case;
use super::feeder::work_on;
use super::pace::serves_requests;
use crate::evidence::{Held, Line, mentions_where};

impl<'a> Case<'a> {
    /// The line of that call. A local ends with the call, so it leaks only in one that trains, serves or has no result.
    pub fn call_that_returns_it(&self) -> Option<Line<'a>> {
        let (held, feeder) = self.subject.held.zip(self.feeder)?;
        self.observed.package_running(held)?;
        let is_local = held.ancestry().find(|it| it.has_name()).and_then(Held::parent).is_some_and(Held::is_namespace);
        let trains = work_on(self.observed, &[feeder.path]).any(|work| work.steps.during(self.rise.ticks()) > 0);
        let frames = &self.main_site()?.frames;
        let called: Vec<_> = frames.iter().skip_while(|it| it.function != held.root().name()).collect();
        let (called, caller) = called.split_at(called.iter().position(|frame| frame.own)?);
        let line = Line::of(self.observed.run.recording, caller[0])?;
        let mut calls = mentions_where(self.observed.run.recording, |it| it.usage() == Usage::Call);
        calls.retain(|call| call.is_statement_of(line));
        // An object that is called goes by another name than its method does.
        let named = calls.iter().find(|call| called.iter().any(|frame| frame.function == call.mention.name));
        let is_taken = match named {
            Some(call) => call.mention.is_value_taken,
            None => !calls.is_empty() && calls.iter().all(|call| call.mention.is_value_taken),
        };
        (is_local && is_taken && !trains && !serves_requests(feeder)).then_some(line)
    }
}
