//! Most of a walk is waiting for objects to come from memory. Asking for several before using the first lets those
//! waits overlap.

use memwhy_graph::checkpoint;

const DEPTH: usize = 16;

/// The indices below `count`, each shown to `prefetch` some steps before it is given. `prefetch` also sees some that
/// are past the end.
#[inline(always)]
pub fn ahead(count: usize, prefetch: impl Fn(usize)) -> impl Iterator<Item = usize> {
    (0..count.min(DEPTH)).for_each(&prefetch);
    (0..count).inspect(move |&index| {
        checkpoint(index);
        prefetch(index + DEPTH);
    })
}
