//! The most items that a container will ever have.

use memwhy_record::Usage;

use super::feeder::Feeder;
use super::tuning::MOST;
use crate::evidence::{Held, Observed};

/// Classes that keep their items in a plain container and their limit beside it.
const LIMITS: [(&str, &str); 3] =
    [("queue.Queue", "maxsize"), ("asyncio.queues.Queue", "_maxsize"), ("cachetools.Cache", "_Cache__maxsize")];

#[derive(Clone, Debug)]
pub struct Bound {
    /// `None` for a dataset whose length is not known.
    pub capacity: Option<u64>,
    /// How many items the walk found.
    pub length: u64,
    /// What sets it, as the user would write it.
    pub setting: Option<String>,
}

/// The bound of the container that `held` is, or is an item of. A limit that it has already passed is none.
pub fn of(observed: &Observed, held: Held, feeder: Option<&Feeder>) -> Option<Bound> {
    let container = held.container();
    let items = container
        .descent(MOST, Held::bytes)
        .find(|it| it.is_item())
        .map(|item| item.holder.members / container.holder.members.max(1));
    let bound = built_in(container).or_else(|| {
        let length = items.or(container.parent()?.count(container.name()))?;
        let known = |(capacity, setting): (u64, Option<String>)| Bound { capacity: Some(capacity), length, setting };
        let by_owner = || of_owner(container).or_else(|| in_source(observed, container)).map(known);
        by_owner()
            .or_else(|| Some(Bound { capacity: of_dataset(observed, container, feeder?)?, length, setting: None }))
    })?;
    // An item is stored before the oldest is dropped.
    Some(bound).filter(|it| {
        it.length > 0 && it.capacity.is_none_or(|capacity| capacity > 0 && it.length <= capacity.saturating_add(1))
    })
}

fn built_in(container: Held) -> Option<Bound> {
    let length =
        container.holder.length.or_else(|| Some(container.children().find(|it| it.is_item())?.holder.members))?;
    let setting = if container.derives_from("collections.deque") { "maxlen" } else { "maxsize" };
    Some(Bound { capacity: Some(container.holder.capacity?), length, setting: Some(setting.to_owned()) })
}

fn of_owner(container: Held) -> Option<(u64, Option<String>)> {
    let owner = container.parent()?;
    let (_, attribute) = LIMITS.iter().find(|(class, _)| owner.derives_from(class))?;
    Some((owner.count(attribute)?, Some("maxsize".to_owned())))
}

/// `if len(self.memory) < self.capacity`.
fn in_source(observed: &Observed, container: Held) -> Option<(u64, Option<String>)> {
    let mentions = container.mentions(observed.run.recording);
    let limits = mentions.iter().filter(|it| it.usage() == Usage::Limit).filter_map(|it| {
        let name = it.mention.fields.first();
        Some((it.mention.limit.or_else(|| container.parent()?.count(name?))?, name.cloned()))
    });
    limits.max()
}

/// A dataset that files what it has loaded under its index has one item for each index. Gives their number, if known.
fn of_dataset(observed: &Observed, container: Held, feeder: &Feeder) -> Option<Option<u64>> {
    let dataset = container.parent().filter(|_| container.is_in_dataset())?;

    let is_keyed = |store: &crate::evidence::Mentioned| {
        store.usage() == Usage::StoreByKey && store.line.function().is_some_and(|it| dataset.has_method(it))
    };
    if !feeder.frames.iter().any(|frame| frame.function == "__getitem__") || !feeder.stores.iter().any(is_keyed) {
        return None;
    }
    Some(dataset.dataset_length(observed))
}
