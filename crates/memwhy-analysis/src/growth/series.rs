//! The size of some memory at the end of each tick, from three kinds of evidence.
//!
//! The ages of its blocks say how much of what a walk found was there before; freed blocks are missing, so that is a
//! lower bound. The levels of its sites follow it between walks and after the last, unless something else shares
//! them. Other walks saw it directly.

use std::collections::BTreeSet;

use super::Subject;
use super::tuning::*;
use crate::evidence::{ANY_WORK, Level, Observed};

pub struct Series {
    /// For each tick.
    pub sizes: Vec<u64>,
    /// The size at the walk, or what its own sites took it to afterwards.
    pub largest: u64,
    /// The levels of the sites that it follows, scaled to its size. Zero where it follows none.
    pub levels: Vec<Level>,
    /// Whether those sites have little else.
    pub owns_sites: bool,
    /// The tick in which its oldest block was allocated.
    pub oldest: usize,
    /// The tick by which half of its bytes had been.
    pub median: usize,
    /// It has nothing old: a few blocks, or only those of the latest moment.
    pub is_fresh: bool,
}

impl Series {
    pub fn of(observed: &Observed, subject: &Subject) -> Self {
        let (bytes, at_walk) = (subject.bytes, observed.moment(subject.look.time));
        let births: Vec<usize> = subject
            .origins
            .iter()
            .flat_map(|it| &it.births)
            .map(|&birth| observed.moment(birth.into()).min(at_walk))
            .collect();
        let oldest = births.first().copied().unwrap_or(at_walk);
        let busy = observed.busy_ticks(ANY_WORK);
        let age = |birth: usize| busy.during(birth..=at_walk);
        let is_fresh = subject.blocks() < FEWEST_REPEATS || age(oldest) < FEWEST_REPEATS;
        // A cache that replaces its items may have a few old blocks beside them.
        let median = births.get(share(MOST, births.len() as u64) as usize).copied().unwrap_or(oldest);
        let kept_since = if age(median) < share(LAST_STRETCH_SHARE, age(oldest)) { median } else { oldest };
        let followed = Followed::of(observed, subject, is_fresh);
        let mut sizes =
            followed.as_ref().map_or_else(|| as_seen(observed, subject), |it| it.sizes(kept_since, at_walk, bytes));
        let intervals = births.len().saturating_sub(1).max(1) as f64;
        for (tick, size) in sizes.iter_mut().enumerate().take(at_walk + 1) {
            let born = births.partition_point(|&birth| birth <= tick).saturating_sub(1);
            *size = (*size).max(share(born as f64 / intervals, bytes));
        }
        sizes.get_mut(at_walk).into_iter().for_each(|size| *size = (*size).max(bytes));

        // While one block is copied into its successor, the sites hold both.
        let lasting = if subject.blocks() < FEWEST_REPEATS { FEWEST_REPEATS as usize } else { 1 };
        let owns_sites = followed.as_ref().is_some_and(|it| it.are_its_own);
        let later = sizes.get(at_walk..).filter(|_| owns_sites).unwrap_or_default().windows(lasting);
        let largest = later.filter_map(|window| window.iter().copied().min()).fold(bytes, u64::max);
        let levels = followed.map_or_else(|| vec![Level::default(); sizes.len()], |it| it.levels);
        Self { sizes, largest, levels, owns_sites, oldest, median, is_fresh }
    }

    /// Whether it had most of its size, was emptied, and filled again.
    pub fn was_refilled(&self) -> bool {
        let top = self.sizes.iter().copied().max().unwrap_or(0);
        // A list that is cleared several times a tick never raises the floor. Before its oldest block, the ceiling tells.
        let height = |tick: usize| if tick < self.oldest { self.levels[tick].highest } else { 0 }.max(self.sizes[tick]);
        let (mut ticks, emptied) = (0..self.sizes.len(), share(EMPTIED_SHARE, top));
        let was_emptied = ticks.any(|tick| is_most(height(tick), top))
            && ticks.any(|tick| self.sizes[tick] < emptied)
            && ticks.any(|tick| self.sizes[tick] >= emptied);
        let mut sizes = self.sizes.iter().copied();
        let comes_and_goes = sizes
            .find(|&size| is_most(size, top))
            .is_some_and(|high| sizes.any(|size| !is_most(size, high)) && sizes.any(|size| size >= high));
        was_emptied || comes_and_goes
    }

    /// How far its sites' levels moved in each tick, other than in letting go of it.
    pub fn movements(&self) -> impl Iterator<Item = u64> {
        let moved = |(level, &size): (&Level, &u64)| {
            if is_most(size, level.highest) { level.highest.saturating_sub(level.lowest) } else { 0 }
        };
        self.levels.iter().zip(&self.sizes).map(moved)
    }

    /// The first tick after this one by whose end most of its size had gone.
    pub fn fall_after(&self, tick: usize) -> Option<usize> {
        (tick..self.sizes.len()).find(|&later| !is_most(self.sizes[later], self.sizes[tick]))
    }
}

/// Each walk's figure stands until the next.
fn as_seen(observed: &Observed, subject: &Subject) -> Vec<u64> {
    let mut sizes = vec![0; observed.process.ticks.len()];
    for &(time, bytes) in &subject.sightings {
        sizes.iter_mut().skip(observed.moment(time)).for_each(|size| *size = bytes);
    }
    sizes
}

/// While a block is copied into its successor, the sites hold both. On a busy machine that lasts for whole ticks, whose
/// floor is then the sum of the floors on either side, and would pass for a height that later growth never reaches.
fn discount_copying(levels: &mut [Level]) {
    let mut tick = 1;
    while let Some(&Level { lowest: both, .. }) = levels.get(tick) {
        let stands_still = |level: &&Level| are_within(SAME_SIZE_SHARE, [level.lowest.min(both), level.highest]);
        let end = tick + levels[tick..].iter().take_while(stands_still).count();
        let (old, new) = (levels[tick - 1].lowest, levels.get(end).map_or(0, |level| level.lowest));
        if 0 < old && old <= new && are_within(SAME_SIZE_SHARE, [both, old.saturating_add(new)]) && new < both {
            levels[tick..end].iter_mut().for_each(|level| level.lowest = old);
        }
        tick = end.max(tick + 1);
    }
}

/// The sites whose levels stand for a subject's size.
struct Followed {
    levels: Vec<Level>,
    are_its_own: bool,
}

impl Followed {
    fn of(observed: &Observed, subject: &Subject, is_fresh: bool) -> Option<Self> {
        let live = |id: u32| subject.look.site_bytes.iter().find(|site| site.site == id).map_or(0, |site| site.bytes);
        let linked = subject
            .sites()
            .filter(|site| !observed.is_import(site.site) && site.bytes >= share(LINKING_SHARE, live(site.site)));
        let covered: u64 = linked.clone().map(|site| site.bytes).sum();
        let mut levels = observed.levels(&linked.map(|site| site.site).collect::<BTreeSet<u32>>());
        if subject.blocks() < FEWEST_REPEATS {
            discount_copying(&mut levels);
        }
        let floor_at = |time| levels.get(observed.moment(time)).map_or(0, |level| level.lowest);
        let at_walk = floor_at(subject.look.time).max(covered);
        let are_its_own = covered >= share(OWNING_SHARE, at_walk);
        // A holder that kept its size while its sites grew only shares them with something else.
        let stood_still = subject.sightings.iter().any(|&(time, then)| {
            let (sizes, floors) = ([then, subject.bytes], [floor_at(time), floor_at(subject.look.time)]);
            are_within(SAME_SIZE_SHARE, sizes) && !are_within(OWNING_SHARE, floors) && !are_its_own
        });
        let is_typical = covered > share(LINKING_SHARE, subject.origins?.bytes);
        // A step's temporary would otherwise borrow the growth of a leak that the same line feeds.
        if !is_typical || stood_still || is_fresh && !are_its_own {
            return None;
        }
        let scale = subject.bytes as f64 / at_walk as f64;
        // Something that shared its sites may have gone by the time of the walk. The walk before then saw a smaller share.
        let earlier = subject.sightings.iter().filter(|&&(time, then)| time < subject.look.time && then > 0);
        let of_covered = covered as f64 / subject.bytes as f64;
        // It may have gone within that walk's own tick, which lowers the tick's floor.
        let floor_before = |time| levels.get(observed.moment(time).saturating_sub(1)).map_or(0, |level| level.lowest);
        let at_sites = |time| floor_at(time).max(floor_before(time)) as f64;
        // A block that had been made and not yet stored was no neighbour's.
        let block = subject.bytes / subject.blocks().max(1);
        let earlier = earlier.map(|&(time, then)| (time, then.saturating_add(block) as f64));
        let mut shares = earlier.map(|(time, then)| then / at_sites(time).max(of_covered * then));
        let earlier_scale = shares.next_back().map_or(scale, |then| then.min(scale));
        let levels = levels.iter().enumerate().map(|(tick, it)| {
            let scale = if tick < observed.moment(subject.look.time) { earlier_scale } else { scale };
            Level { lowest: share(scale, it.lowest), highest: share(scale, it.highest) }
        });
        Some(Self { levels: levels.collect(), are_its_own })
    }

    /// A tick's floor is the surest figure for the end of the tick before. `kept_since` is the tick since which the
    /// holder has only been added to.
    fn sizes(&self, kept_since: usize, at_walk: usize, bytes: u64) -> Vec<u64> {
        let floors = self.levels.iter().skip(1).chain(self.levels.last());
        let mut sizes: Vec<u64> = floors.map(|level| level.lowest).collect();
        // Until it is emptied, whatever comes and goes on top of it is something else, such as a slow step's activations.
        let emptied_at = (at_walk..sizes.len()).find(|&tick| !is_most(sizes[tick], bytes)).unwrap_or(sizes.len());
        // A large graph or a queue takes several ticks to empty.
        let last_rise = (at_walk + 1..emptied_at).rfind(|&tick| sizes[tick] > sizes[tick - 1]).unwrap_or(at_walk);
        let mut kept = u64::MAX;
        for (tick, size) in sizes.iter_mut().enumerate().take(last_rise + 1).skip(kept_since).rev() {
            kept = kept.min(*size).min(if tick < at_walk { bytes } else { u64::MAX });
            *size = kept;
        }
        sizes
    }
}
