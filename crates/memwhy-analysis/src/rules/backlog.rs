use memwhy_report::{Cause, Finding, Severity, units};

use super::holders::HolderRule;
use super::{Detector, Rule};
use crate::attribution::{DOMINANT_SHARE, Suspect};
use crate::evidence::{Held, Observed};

pub static CAUSE: Cause = Cause {
    name: "backlog",
    mechanism: "An unbounded queue fills faster than it is emptied, even if it drains in the end.",
    page: "\
A producer that is faster than its consumer gets ever further ahead, and all that it has made waits in the queue. The memory
comes back in the end, but its peak grows with the input.

```python
frames = queue.Queue()  # the decoder reads the whole video while the model is on its first frames
```

## How memwhy decides

A `queue.Queue` or an `asyncio.Queue` with no `maxsize`, or a `SimpleQueue`, keeps growing, or at some walk has 256 MiB and a
fifth of the total. A thread pool's waiting calls are in such a queue too.

## What to change

- Give the queue a `maxsize`, so that the producer waits.
- For a `ThreadPoolExecutor`, submit the next call only as an earlier one finishes.
",
};

pub(super) static RULE: Rule = Rule {
    cause: &CAUSE,
    detectors: &[Detector::Holder(HolderRule {
        applies: |suspect| queue_of(suspect.main_part()).is_some(),
        explain,
        wasteful,
    })],
};

/// Each class, with the attribute that bounds it.
const QUEUES: [(&str, &str); 3] =
    [("queue.Queue", "maxsize"), ("asyncio.queues.Queue", "_maxsize"), ("_queue.SimpleQueue", "")];

/// The unbounded queue that most of a holder's bytes wait in. Many queues are a holder of queues.
fn queue_of(held: Held) -> Option<Held> {
    let is_unbounded = |held: &Held| {
        QUEUES.iter().any(|(class, bound)| held.derives_from(class) && held.count(bound).unwrap_or(0) == 0)
    };
    let is_wider = |queue: &Held| held.is_in_container() && queue.holder.members > 1;
    held.ancestry().chain(held.descent(DOMINANT_SHARE, Held::bytes)).find(is_unbounded).filter(|queue| !is_wider(queue))
}

fn items_of(queue: Held) -> Option<Held> {
    queue.descent(DOMINANT_SHARE, Held::bytes).skip(1).find(|held| held.holder.members > 1)
}

fn wasteful<'a>(observed: &Observed, owner: Held<'a>) -> Option<Held<'a>> {
    let items = items_of(queue_of(owner)?).filter(|items| !items.is_prefetched(observed))?;
    observed.is_waste(items.bytes(), observed.total_on(items.device(), items.tree.look)).then_some(items)
}

fn explain(observed: &Observed, suspect: &Suspect, severity: Severity) -> Finding {
    let mut finding = suspect.finding(observed, &CAUSE, severity, suspect.largest());
    let queue = queue_of(suspect.main_part()).unwrap_or(suspect.named);
    let waiting =
        items_of(queue).map_or("Items".to_owned(), |items| format!("{} items", units::count(items.holder.members)));
    finding.summary += ", waiting in a queue";
    finding.why = format!(
        "{waiting} were in `{}`: they go in faster than they are taken out, and nothing bounds it.",
        queue.path()
    );
    finding.fix = match queue.parent().filter(|owner| owner.derives_from("concurrent.futures.thread.ThreadPoolExecutor")) {
        Some(_) => "Submit the next call only as an earlier one finishes: a pool's queue has no `maxsize`, so guard `submit` with a semaphore.",
        None if queue.derives_from(QUEUES[2].0) => "Use `queue.Queue(maxsize=N)` instead, so that the producer waits.",
        None => "Give the queue a small `maxsize`, such as 4, so that the producer waits.",
    }
    .to_owned();
    finding
}
