//! What each iteration adds, and how large that will make a holder by the end of its loop.

use memwhy_record::{LoopKind, Position};
use memwhy_report::Iteration;

use super::Subject;
use super::feeder::{Feeder, LoopAt};
use super::rise::Rise;
use super::trend::Trend;
use super::tuning::*;
use crate::evidence::{Held, Line, Observed};

/// Parts of the paths of the libraries that call a handler once for each request.
const SERVERS: [&str; 10] =
    ["/http/server.py", "/socketserver.py", "/wsgiref/", "/flask/", "/fastapi/", "/starlette/", "/aiohttp/", "/django/", "/tornado/", "/grpc/"];

#[derive(Clone, Debug)]
pub struct Pace {
    pub iteration: Iteration,
    pub bytes_each: f64,
}

/// The subject's size at one walk, and how far each of the feeder's loops had got, innermost first.
struct Reading {
    bytes: u64,
    positions: Vec<Option<Position>>,
}

impl Reading {
    /// The iterations of this loop so far, and those of the loops around it.
    fn iterations(&self, level: usize) -> Option<(u64, Vec<Option<u64>>)> {
        let (own, outer) = self.positions.get(level..)?.split_first()?;
        Some(((*own)?.iterations?, outer.iter().map(|it| it.map(|position| position.taken)).collect()))
    }

    /// The fraction of all the loops' work that is done, if each has a known end.
    fn fraction_done(&self) -> Option<f64> {
        self.positions.iter().try_fold(1.0, |of_current, position| {
            let Position { taken, left, .. } = (*position)?;
            Some((taken.checked_sub(1)? as f64 + of_current) / (taken as f64 + left? as f64))
        })
    }
}

fn readings(observed: &Observed, subject: &Subject, feeder: &Feeder, rise: &Rise) -> Vec<Reading> {
    let read = |(look, &(_, bytes)): (&memwhy_record::Look, &(f64, u64))| {
        let position = |each: &LoopAt| {
            look.loops.iter().find_map(|running| {
                let line = Line::of(observed.run.recording, running.frame.as_ref()?).filter(|&line| each.has(line))?;
                let place = line.loops().filter(|it| it.kind() == LoopKind::For).position(|it| it == each.code)?;
                running.positions.get(place).copied()
            })
        };
        let positions: Vec<_> = feeder.loops.iter().map(position).collect();
        let is_in_rise = bytes > rise.base && positions.iter().any(Option::is_some);
        is_in_rise.then_some(Reading { bytes, positions })
    };
    observed.walks().zip(&subject.sightings).filter_map(read).collect()
}

/// In steps where the loop is a training loop, else in the loop's own iterations, else in items.
pub fn of(observed: &Observed, subject: &Subject, trend: &Trend, rise: &Rise) -> Option<Pace> {
    let feeder = trend.feeders.first();
    let by_item = subject.held.and_then(|held| by_item(held, feeder));
    let Some(feeder) = feeder else { return by_item.filter(|_| !observed.run.recording.is_snapshot) };
    // Far fewer items than steps means an item for each epoch or trial.
    let is_each_step = |pace: &Pace| by_item.as_ref().is_none_or(|item| pace.bytes_each >= MOST * item.bytes_each);
    let by_step = by_step(observed, trend, feeder, rise);
    let by_loop = || by_loop(feeder, &readings(observed, subject, feeder, rise), rise);
    by_step.clone().filter(is_each_step).or_else(by_loop).or(by_item).or(by_step)
}

fn by_step(observed: &Observed, trend: &Trend, feeder: &Feeder, rise: &Rise) -> Option<Pace> {
    let (path, steps) = trend.clock.steps(observed)?;
    // In a sweep, `backward()` is in a loop of its own within the one that feeds the holder.
    let frames = &observed.process.call_paths.get(&path)?.frames;
    let lines = frames.iter().filter_map(|frame| Line::of(observed.run.recording, frame));
    let innermost = lines.flat_map(|line| line.loops().rev()).next();
    let count = steps.during(rise.first().tick + 1..=rise.last().tick);
    let bytes_each = (rise.last().bytes - rise.first().bytes) as f64 / count as f64;
    (innermost == feeder.loops.first().map(|each| each.code) && count >= FEWEST_REPEATS).then_some(Pace { iteration: Iteration::Step, bytes_each })
}

/// From two walks within one run of a loop; or from one, in the loop's first run.
fn by_loop(feeder: &Feeder, readings: &[Reading], rise: &Rise) -> Option<Pace> {
    feeder.loops.iter().enumerate().find_map(|(level, each)| {
        let between = |earlier: &Reading, later: &Reading| {
            let ((from, outer_then), (until, outer)) = (earlier.iterations(level)?, later.iterations(level)?);
            let is_same_run = outer_then == outer && outer.iter().all(Option::is_some);
            Some((until.checked_sub(from).filter(|&count| count > 0 && is_same_run)?, later.bytes.checked_sub(earlier.bytes)?))
        };
        let since_start = |reading: &Reading| {
            let (count, outer) = reading.iterations(level)?;
            let is_first_run = outer.iter().all(|&taken| taken == Some(1)) && feeder.callbacks().all(|it| it < each.depth);
            (is_first_run && count >= FEWEST_ITERATIONS_FOR_ONE_WALK).then_some((count, reading.bytes - rise.base))
        };
        let pairs = readings.iter().enumerate().flat_map(|(at, earlier)| readings[at..].iter().map(move |later| (earlier, later)));
        let longest = pairs.filter_map(|(earlier, later)| between(earlier, later)).max();
        let (count, bytes) = longest.or_else(|| readings.iter().rev().find_map(since_start)).filter(|found| found.1 > 0)?;
        Some(Pace { iteration: Iteration::Loop(each.place()), bytes_each: bytes as f64 / count as f64 })
    })
}

fn by_item(held: Held, feeder: Option<&Feeder>) -> Option<Pace> {
    let items = held.container().descent(MOST, Held::bytes).find(|it| it.is_item() && it.holder.members >= FEWEST_REPEATS)?;
    let is_request = feeder.is_some_and(|feeder| {
        let handler = feeder.callbacks().find(|&depth| SERVERS.iter().any(|it| feeder.frames[depth].file.contains(it)));
        handler.is_some_and(|depth| feeder.loops.iter().all(|each| each.depth > depth))
    });
    let length = items.parent().and_then(|it| it.holder.length.map(|length| length.saturating_mul(it.holder.members)));
    let bytes_each = items.bytes() as f64 / length.unwrap_or(items.holder.members).max(1) as f64;
    Some(Pace { iteration: if is_request { Iteration::Request } else { Iteration::Item }, bytes_each })
}

/// The subject's size when its loops end, from how it grew as they advanced.
pub fn at_end_of_loops(observed: &Observed, subject: &Subject, feeder: &Feeder, rise: &Rise) -> Option<u64> {
    let outermost = feeder.loops.last()?;
    let root = subject.held.map(Held::root);
    let is_local = root.is_some_and(|root| feeder.frames.iter().take(outermost.depth + 1).any(|it| it.function == root.name()));
    if feeder.callbacks().any(|depth| depth > outermost.depth) && !is_local {
        return None;
    }
    let readings = readings(observed, subject, feeder, rise);
    let mut points = readings.iter().filter_map(|reading| Some((reading.fraction_done()?, reading.bytes as f64)));
    let (done, bytes) = points.next_back()?;
    let (done_then, bytes_then) = points.find(|&(then, _)| then < done).unwrap_or((0.0, rise.base as f64));
    let at_end = bytes + (bytes - bytes_then).max(0.0) * (1.0 - done) / (done - done_then);
    at_end.is_finite().then_some(at_end as u64)
}
