//! Finds the statement in the user's code that stores a holder's objects, or that calls the library that does.
//!
//! The source gives the statements that could. The stacks that allocated the objects tell which of them ran along with
//! that. If two are equally likely there is no answer, since a wrong line is worse than none.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;

use memwhy_record::source::{Ownership, ownership};
use memwhy_record::{Frame, HolderKind, Recording, StepKind, Usage};
use memwhy_report::Place;

use super::Suspect;
use super::naming::comprehension_of;
use crate::evidence::{Held, Line, Mentioned, Observed, calls_starting_with, mentions_where};
use crate::names::classes;

/// Calls are followed this far from a statement towards the code that allocated.
const CALLERS_FOLLOWED: usize = 4;

pub struct Keeper {
    pub place: Place,
    /// Innermost first.
    pub calls: Vec<Place>,
    /// The first of `calls` passes the container to it.
    pub is_by_parameter: bool,
}

impl Keeper {
    fn at(place: Place, calls: Vec<Place>) -> Self {
        Self { place, calls, is_by_parameter: false }
    }
}

/// How a statement stands to the code that allocated, nearest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Nearness {
    /// It was running, for this many bytes.
    Running(std::cmp::Reverse<u64>),
    /// It is in the same loop or, where there is none, in the same function.
    Beside,
    /// Its function is called from such a statement.
    Called,
    /// It can run again and again, and no more is known.
    Repeatable,
}

struct Scene<'a> {
    recording: &'a Recording,
    /// The user's frames, innermost first, and the bytes that were allocated under them.
    stacks: Vec<(Vec<&'a Frame>, u64)>,
    /// The user's calls, sorted by the function's name.
    calls: OnceCell<Vec<Mentioned<'a>>>,
    /// By a function's name and the calls still to follow. A large project has hundreds of calls of `forward` or `step`.
    by_callers: RefCell<BTreeMap<(String, usize), Rating>>,
}

/// With the calls that lead to the statement.
type Rating = (Nearness, Vec<Place>);

/// A stack that is too deep to keep whole has only a library's lines.
pub fn is_users(place: &Place) -> bool {
    matches!(ownership(&place.file), Ownership::Own)
}

/// `kept_by` are the starts of the names of a library's functions that are known to do the keeping.
pub fn keeper(observed: &Observed, suspect: &Suspect, kept_by: &[&str]) -> Option<Keeper> {
    let (held, recording) = (suspect.main_part(), observed.run.recording);
    let scene = Scene::new(observed, held);
    if matches!(held.root().kind(), HolderKind::GarbageCycle | HolderKind::NativeCycle) {
        let cycle = held.root().holder;
        let by_link = || {
            let link = cycle.steps.iter().rfind(|step| step.kind() == StepKind::Attribute)?;
            let links =
                mentions_where(recording, |it| it.name == link.name && it.is_attribute && it.usage() == Usage::Bind);
            scene.likeliest(links, Nearness::Repeatable)
        };
        let by_definition = || {
            let line =
                Line::of(recording, cycle.defined_at.as_ref().filter(|_| held.root().derives_from("function"))?)?;
            Some(Keeper::at(line.place(recording), Vec::new()))
        };
        return by_link().or_else(by_definition);
    }
    if let Some(statement) = comprehension_of(observed, held) {
        return scene.likeliest(vec![statement], Nearness::Repeatable);
    }
    let calls = calls_starting_with(recording, kept_by);
    if !calls.is_empty() {
        return scene.likeliest(calls, Nearness::Repeatable);
    }
    let in_library = || {
        let place = observed.call_into(observed.package_keeping(held)?, suspect.sites())?;
        let stack = scene
            .stacks
            .iter()
            .find_map(|(frames, _)| Some(&frames[frames.iter().position(|it| Place::from(*it) == place)? + 1..]));
        Some(Keeper::at(place, stack.unwrap_or_default().iter().map(|&frame| frame.into()).collect()))
    };
    // In `whole = library.join(whole, part)`, the library keeps only what the user's variable tells it to.
    let by_variable = || {
        let variable = held.ancestry().find(|it| it.parent().is_some_and(Held::is_namespace))?;
        let stores = variable.mentions(recording).into_iter().filter(|it| it.usage() == Usage::Store);
        scene.likeliest(stores.collect(), Nearness::Beside)
    };
    let in_library = || in_library().map(|call| by_variable().unwrap_or(call));
    in_library().or_else(|| scene.by_name(held, suspect.growing().is_some()).filter(|_| kept_by.is_empty()))
}

impl<'a> Scene<'a> {
    fn new(observed: &Observed<'a>, held: Held) -> Self {
        let mut stacks = Vec::new();
        for (site, bytes) in held
            .sites()
            .filter(|it| !observed.is_import(it.site))
            .filter_map(|it| Some((observed.site(it.site)?, it.bytes)))
        {
            // A call path leaves out what is within a model's call, and a site's stack what is far out.
            let mut frames: Vec<&Frame> = site.frames.iter().filter(|frame| frame.own).collect();
            let path = site.path.and_then(|path| observed.process.call_paths.get(&path));
            let outer = path.iter().flat_map(|path| &path.frames).filter(|frame| frame.own && !frames.contains(frame));
            frames.extend(outer.collect::<Vec<_>>());
            stacks.push((frames, bytes));
        }
        Self { recording: observed.run.recording, stacks, calls: OnceCell::new(), by_callers: RefCell::default() }
    }

    fn by_name(&self, held: Held, is_growing: bool) -> Option<Keeper> {
        let nearest = held.ancestry().find(|above| above.has_name());
        let below = held
            .descent(super::choice::DOMINANT_SHARE, Held::bytes)
            .skip(1)
            .take_while(|it| it.holder.members == 1 && !it.is_item() && !it.is_internal());
        let above = held.ancestry().filter(|it| it.has_name()).find(|it| !it.mentions(self.recording).is_empty());
        below.filter(|it| it.has_name()).collect::<Vec<_>>().into_iter().rev().chain(above).find_map(|named| {
            let mentions = named.mentions(self.recording);
            let key = held
                .ancestry()
                .find(|it| it.parent().is_some_and(|parent| parent.index == named.index) && it.via() == StepKind::Key);
            let has_other_key =
                |it: &Mentioned| key.zip(it.mention.fields.first()).is_some_and(|(key, own)| !key.may_be_named(own));
            let used_as = |usages: &[Usage]| {
                mentions
                    .iter()
                    .copied()
                    .filter(|it| usages.contains(&it.usage()) && !has_other_key(it))
                    .collect::<Vec<_>>()
            };
            // Further out, a name is that of the owner, which may have been stored long before.
            let is_own_name = nearest.is_none_or(|nearest| named.ancestry().any(|it| it.index == nearest.index));
            let stores = used_as(&[Usage::Store, Usage::StoreByKey]);
            let farthest = if is_own_name { Nearness::Repeatable } else { Nearness::Called };
            // Outside a loop, `model = wrap(model)` is no likelier to have run than the name's other assignments.
            let is_rival = |bind: &Mentioned| {
                let is_once = |store: &Mentioned| store.line.loops().next().is_none();
                !is_growing && stores.iter().any(|store| is_once(store) && store.line.is_in_same_function(bind.line))
            };
            let rivals = used_as(&[Usage::Bind]).into_iter().filter(is_rival);
            if let Some(found) = self.likeliest(stores.iter().copied().chain(rivals).collect(), farthest) {
                return Some(found);
            }
            // What grows was not made by the statement that first gave it its name, unless that is still running.
            let is_set_on_many = named.holder.members > 1 || !is_growing;
            let bound = self.likeliest(
                used_as(&[Usage::Bind]),
                if is_set_on_many { Nearness::Called } else { Nearness::Running(std::cmp::Reverse(0)) },
            );
            let is_plain = named.kind() == HolderKind::Container && !named.derives_from(classes::LRU_CACHE);
            let called = || {
                self.likeliest(used_as(&[Usage::Call, Usage::Method]), Nearness::Called)
                    .filter(|_| !is_plain && is_growing)
            };
            // With no stack to go by, as for Arrow's buffers, only a name that is given once tells.
            let only = || match used_as(&[Usage::Bind])[..] {
                [only] if self.stacks.is_empty() && !is_growing => {
                    Some(Keeper::at(only.line.place(self.recording), Vec::new()))
                }
                _ => None,
            };
            bound.or_else(only).filter(|_| is_own_name && stores.is_empty()).or_else(called)
        })
    }

    fn likeliest(&self, candidates: Vec<Mentioned>, farthest: Nearness) -> Option<Keeper> {
        let rate = |found: Mentioned| {
            let (nearness, calls) = self.nearness(found, CALLERS_FOLLOWED)?;
            let inner = found.mention.stored_at.map(|number| Line { number, ..found.line }.place(self.recording));
            Some((nearness, found.line.place(self.recording), calls, inner)).filter(|_| nearness <= farthest)
        };
        let mut rated: Vec<_> = candidates.into_iter().filter_map(rate).collect();
        rated.sort();
        rated.dedup_by(|a, b| a.1 == b.1);
        let is_clear = rated.get(1).is_none_or(|second| second.0 > rated[0].0);
        let (_, place, calls, inner) = rated.into_iter().next().filter(|_| is_clear)?;
        Some(match inner {
            Some(inner) => Keeper { place: inner, calls: [vec![place], calls].concat(), is_by_parameter: true },
            None => Keeper::at(place, calls),
        })
    }

    fn nearness(&self, found: Mentioned, callers: usize) -> Option<Rating> {
        let matching = |is_it: &dyn Fn(Line) -> bool| {
            let within = |(frames, bytes): &(Vec<&'a Frame>, u64)| {
                let is_match = |frame: &&Frame| {
                    frame.file == found.line.outline.file && is_it(Line { number: frame.line, ..found.line })
                };
                let depth = frames.iter().position(is_match)?;
                Some((*bytes, frames[depth + 1..].iter().map(|&frame| Place::from(frame)).collect::<Vec<_>>()))
            };
            let all: Vec<_> = self.stacks.iter().filter_map(within).collect();
            Some((all.iter().map(|it| it.0).sum::<u64>(), all.into_iter().next()?.1))
        };
        let is_beside = |line: Line| {
            let shares_a_loop = found
                .line
                .loops()
                .next()
                .map_or(line.loops().next().is_none() && line.function().is_some(), |outermost| {
                    outermost.lines.contains(line.number)
                });
            line.is_in_same_function(found.line) && shares_a_loop
        };
        if let Some((bytes, calls)) = matching(&|line| found.is_statement_of(line)) {
            return Some((Nearness::Running(std::cmp::Reverse(bytes)), calls));
        } else if let Some((_, calls)) = matching(&is_beside) {
            return Some((Nearness::Beside, calls));
        }
        let Some(function) = found.line.function() else {
            return found.line.loops().next().map(|_| (Nearness::Repeatable, Vec::new()));
        };
        let key = (function.called_as().to_owned(), callers);
        let known = self.by_callers.borrow().get(&key).cloned();
        let nearness = known.unwrap_or_else(|| self.nearness_of_callers(&key.0, callers));
        self.by_callers.borrow_mut().insert(key, nearness.clone());
        Some(nearness)
    }

    fn nearness_of_callers(&self, function: &str, callers: usize) -> Rating {
        let calls = self.calls.get_or_init(|| {
            let mut calls = mentions_where(self.recording, |it| it.usage() == Usage::Call);
            calls.sort_by_key(|call| &call.mention.name);
            calls
        });
        let calls = calls[calls.partition_point(|call| *call.mention.name < *function)..].iter();
        let calls = calls.take_while(|call| callers > 0 && call.mention.name == function);
        let rated = calls.filter_map(|&call| Some((self.nearness(call, callers - 1)?, call)));
        let mut near: Vec<_> = rated.filter(|((nearness, _), _)| *nearness <= Nearness::Called).collect();
        match (near.pop(), near.is_empty()) {
            (Some(((_, outer), call)), true) => {
                (Nearness::Called, [vec![call.line.place(self.recording)], outer].concat())
            }
            (Some(_), false) => (Nearness::Called, Vec::new()),
            (None, _) => (Nearness::Repeatable, Vec::new()),
        }
    }
}
