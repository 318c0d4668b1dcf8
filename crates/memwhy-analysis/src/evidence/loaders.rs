//! DataLoaders: their workers, and the batches that those have prepared.

use memwhy_record::{Site, SiteKind};

use super::{Held, Observed};

const ITERATOR: &str = "torch.utils.data.dataloader._MultiProcessingDataLoaderIter";
const PINNING_THREAD: &str = "_pin_memory_loop";

impl Held<'_> {
    /// Whether it is in a loader's own queue, or in that of its pinning thread.
    pub fn is_prefetched(self, observed: &Observed) -> bool {
        let way = || self.ancestry().chain(self.descent(0.5, Held::bytes));
        let is_pinned_by_loader = |site: &Site| site.frames.iter().any(|frame| frame.function == PINNING_THREAD);
        let is_threads = |held: Held| held.name() == PINNING_THREAD || held.is_attribute("_args");
        let mut sites = self.sites().filter_map(|site| observed.site(site.site));
        way().any(|held| held.derives_from(ITERATOR) && !way().any(|below| below.is_attribute("_dataset")))
            || way().any(is_threads)
                && way().any(|held| held.derives_from("queue.Queue"))
                && sites.any(|site| is_pinned_by_loader(site) || site.kind() == SiteKind::Pinned)
    }
}
