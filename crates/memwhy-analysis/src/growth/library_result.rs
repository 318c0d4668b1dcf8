//! Whether a library gathers some memory as the result of the user's call, as `encode()` and `Pool.map` do.

use memwhy_record::Usage;

use super::case::Case;
use super::feeder::{Feeder, work_on};
use super::pace::serves_requests;
use super::tuning::is_most;
use crate::evidence::{Held, HolderTree, Line, Mentioned, mentions_where};

impl<'a> Case<'a> {
    /// The line of that call. A local ends with the call, so it leaks only in one that trains, serves or has no result.
    pub fn call_that_returns_it(&self) -> Option<Line<'a>> {
        let (held, feeder) = self.subject.held.zip(self.feeder)?;
        let trains = work_on(self.observed, &[feeder.path]).any(|work| work.steps.during(self.rise.ticks()) > 0);
        if !self.subject.is_in_library_call(self.observed) || trains || serves_requests(feeder) {
            return None;
        }
        let line = self.call_around(held.root().name(), feeder)?;
        // An object that a local leads to may outlive the call.
        let is_local = held.ancestry().find(|it| it.has_name()).and_then(Held::parent).is_some_and(Held::is_namespace);
        (is_local && self.takes_value(line) || self.is_assigned_as_much(line)).then_some(line)
    }

    /// For what a library's threads allocate, as a pool's does its results: the line that uses it once it has all come.
    pub fn use_of_threads_result(&self) -> Option<Line<'a>> {
        let has_own_frames = self.feeder?.frames.iter().any(|frame| frame.own);
        let named = self.subject.held.filter(|_| !has_own_frames)?.ancestry().find(|it| it.has_name())?;
        let mentions = named.mentions(self.observed.run.recording);
        let stores: Vec<_> = mentions.iter().filter(|it| it.stores()).collect();
        let is_assigned_before =
            |line: Line| mentions.iter().any(|it| it.usage() == Usage::Bind && it.line.number < line.number);
        let is_after_loop = |line: Line, store: Line| {
            store.is_in_same_function(line) && store.loops().next().is_some_and(|each| each.lines.last < line.number)
        };
        let is_use = |it: &&Mentioned| match stores.is_empty() {
            true => !it.assigns() && is_assigned_before(it.line),
            false => it.usage() == Usage::Whole && stores.iter().all(|store| is_after_loop(it.line, store.line)),
        };
        mentions.iter().find(is_use).map(|it| it.line)
    }

    /// The user's line within which a library's function runs. A site leaves out the middle of a deep stack, and then it
    /// is the line outside any calls back.
    fn call_around(&self, function: &str, feeder: &Feeder<'a>) -> Option<Line<'a>> {
        let mut outwards = self.main_site()?.frames.iter().skip_while(|frame| frame.function != function);
        match outwards.find(|frame| frame.own) {
            Some(caller) => Line::of(self.observed.run.recording, caller),
            None => feeder.lines().find(|&(depth, _)| Some(depth) > feeder.callbacks().last()).map(|(_, line)| line),
        }
    }

    /// Whether the statement has a call whose value it takes, and is not just the call that is running.
    fn takes_value(&self, line: Line) -> bool {
        let mut calls = mentions_where(self.observed.run.recording, |it| it.usage() == Usage::Call);
        calls.retain(|call| call.is_statement_of(line));
        let (taken, dropped): (Vec<_>, Vec<_>) = calls.iter().map(|it| it.mention).partition(|it| it.is_value_taken);
        let mut running = self.main_site().into_iter().flat_map(|site| &site.frames);
        !taken.is_empty() && !running.any(|frame| dropped.iter().any(|call| call.name == frame.function))
    }

    /// Whether a later walk found most of these bytes in a variable that the statement assigns.
    fn is_assigned_as_much(&self, line: Line) -> bool {
        let is_result = |owner: Held| {
            let mut mentions = owner.mentions(self.observed.run.recording).into_iter();
            is_most(owner.bytes(), self.subject.bytes) && mentions.any(|it| it.assigns() && it.is_statement_of(line))
        };
        let mut later = self.observed.walks().filter(|look| look.time > self.subject.look.time).map(HolderTree::new);
        later.any(|tree| tree.devices().into_iter().any(|device| tree.owners(device).any(is_result)))
    }
}
