//! `concurrent.futures`, and asyncio's futures and tasks.

use super::{Advice, Chain, find};
use crate::evidence::Held;

fn has_future(chain: &Chain) -> bool {
    ["concurrent.futures._base.Future", "_asyncio.Future"].iter().any(|class| find(chain, class).is_some())
}

pub fn advise(chain: &Chain) -> Option<Advice> {
    has_future(chain).then_some(())?;
    let why = "A future keeps its result for as long as it is kept itself.";
    let around_tasks = find(chain, "_asyncio.Task").filter(|tasks| tasks.is_item()).map(Held::container);
    if let Some(set) = around_tasks.filter(|container| container.derives_from("set")) {
        let name = set.in_code();
        let fix = format!("Have each task leave the set as it ends: `task.add_done_callback({name}.discard)`.");
        return Advice::new(why, fix);
    }
    Advice::of_calls(
        &["submit", "create_task", "ensure_future", "run_in_executor"],
        why,
        "Drop each future once its result has been used. With a pool, keep no list of your own: \
         `for future in as_completed(pool.submit(work, item) for item in items)` lets go of each in turn.",
    )
}

pub fn kept_exceptions(chain: &Chain) -> Option<&'static str> {
    has_future(chain)
        .then_some("A failed future keeps its exception. Keep `repr(future.exception())` and drop the future.")
}
