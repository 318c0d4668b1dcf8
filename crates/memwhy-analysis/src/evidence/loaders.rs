//! DataLoaders, and the batches that they have prepared.

use memwhy_record::{HolderKind, Site};

use super::{Held, Observed};

const ITERATOR: &str = "torch.utils.data.dataloader._MultiProcessingDataLoaderIter";
const PINNING_THREAD: &str = "_pin_memory_loop";
/// The locals in which a loader gathers a batch's items and collates them.
const GATHERING: [&str; 4] = ["fetch", "collate", "default_collate", "<listcomp>"];

impl Held<'_> {
    /// Whether it is the batch that a loader is making, or is in that loader's queue or its pinning thread's.
    pub fn is_prefetched(self, observed: &Observed) -> bool {
        let way = || self.ancestry().chain(self.descent(0.5, Held::bytes));
        let main_site = self.sites().next().and_then(|site| observed.site(site.site));
        let is_under = |function: &str| {
            let is_loaders = |site: &Site| {
                site.frames.iter().any(|it| it.function == function && it.file.contains("/torch/utils/data/"))
            };
            main_site.is_some_and(is_loaders)
        };
        let is_threads = |held: Held| held.name() == PINNING_THREAD || held.is_attribute("_args");
        let is_datasets = way().any(|held| held.name().ends_with("dataset") || held.is_attribute("self"));
        let is_gathered = self.root().kind() == HolderKind::Locals && GATHERING.contains(&self.root().name());
        !is_datasets && (way().any(|held| held.derives_from(ITERATOR)) || is_gathered && is_under("fetch"))
            || way().any(is_threads) && way().any(|held| held.derives_from("queue.Queue")) && is_under(PINNING_THREAD)
    }
}
