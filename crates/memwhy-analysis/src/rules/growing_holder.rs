use memwhy_record::{Device, HolderKind};
use memwhy_report::{Cause, Finding, Severity, units};

use super::holders::{HolderRule, never_wasteful};
use super::{Detector, Rule};
use crate::attribution::Suspect;
use crate::evidence::{Held, Observed};
use crate::libraries;

pub static CAUSE: Cause = Cause {
    name: "growing-holder",
    mechanism: "A reachable container, cache or attribute holds more and more.",
    page: "\
Python frees an object when nothing refers to it. As long as a list, a dictionary or an attribute does, `del` on
another name, `gc.collect()` and `torch.cuda.empty_cache()` can do nothing.

```python
outputs = []
for batch in loader:
    outputs.append(model(batch))  # every batch's output stays
```

## How memwhy decides

It follows the holder's size through the run, and reports it if it still reaches new heights near the end, at a pace
that is kept up. A buffer that has filled, data that is loaded once and a list that is cleared each epoch do not. A
`deque` with a `maxlen` that it has not reached yet is a note, unless it would not fit when full.

## What to change

- Keep only what is needed later: `loss.item()`, a running sum, the `argmax` rather than the logits.
- Bound it: `collections.deque(maxlen=N)`, `functools.lru_cache(maxsize=N)`.
- Clear it when its contents have been used, or write them to disk as they come.
- If a library owns the holder, call that library's own reset. memwhy names it for GPyTorch, torchmetrics, Lightning,
  transformers, matplotlib and the standard library's caches.
",
};

pub(super) static RULE: Rule = Rule {
    cause: &CAUSE,
    detectors: &[Detector::Holder(HolderRule { applies: |_| true, explain, wasteful: never_wasteful })],
};

/// What a bounded container will hold when it is full.
fn when_full(suspect: &Suspect) -> Option<(u64, u64)> {
    let item =
        suspect.named.ancestry().find(|held| held.parent().is_some_and(|parent| parent.holder.capacity.is_some()))?;
    let container = item.parent()?.holder;
    let capacity = container.capacity?;
    let full = item.bytes() as f64 * capacity as f64 * container.members as f64 / item.holder.members.max(1) as f64;
    Some((capacity, full as u64))
}

/// A container that will level off by itself, within the memory that there is, is only filling.
pub(super) fn soften(observed: &Observed, suspect: &Suspect, severity: Severity) -> Severity {
    let device = suspect.named.device();
    let room = observed.run.limit.filter(|_| device == Device::HOST).map_or(u64::MAX, |limit| limit.headroom);
    let fits = when_full(suspect).is_some_and(|(_, full)| full.saturating_sub(suspect.largest()) < room);
    let is_plain = *super::holders::rule_for(suspect).0 == CAUSE;
    if fits && is_plain && !observed.ran_out_on(device) { Severity::Note } else { severity }
}

fn explain(observed: &Observed, suspect: &Suspect, severity: Severity) -> Finding {
    let mut finding = suspect.finding(observed, &CAUSE, severity, suspect.largest());
    let (name, named) = (suspect.named.container().path(), suspect.named);
    let chain = suspect.main_part().chain();
    let holds_tensors = chain.iter().any(|held| held.kind() == HolderKind::Tensor);
    let kept = "Nothing that is still referred to can be freed, by `del`, `gc.collect()` or anything else.";
    (finding.why, finding.fix) = if observed.run.recording.is_snapshot {
        (finding.holder, finding.evidence) = (None, Vec::new());
        (
            format!(
                "{} blocks from this line are alive, from all through the trace. Something keeps each.",
                units::count(named.holder.members)
            ),
            "Look for where this line's result, or a view of it, is stored; keep `.item()` or a summary instead."
                .to_owned(),
        )
    } else if let Some((capacity, full)) = when_full(suspect) {
        (
            format!(
                "It is still filling. At its limit of {} items it will hold about {}.",
                units::count(capacity),
                units::bytes(full)
            ),
            "If that is too much, lower `maxlen` or store smaller items.".to_owned(),
        )
    } else if let Some(advice) = libraries::for_chain(&chain) {
        (advice.why, advice.fix)
    } else if suspect.parts.len() > 1 {
        let parts = units::list(suspect.parts.iter().take(4).map(|part| format!("`{}`", part.held.container().path())));
        (
            format!("{parts} grow together and never shrink. {kept}"),
            "Clear them once their contents have been used, or keep only a summary.".to_owned(),
        )
    } else if matches!(named.kind(), HolderKind::Tensor | HolderKind::Array) && named.holder.members == 1 {
        (
            format!("`{name}` is replaced by an ever larger one, as `cat` or `concatenate` in a loop does."),
            "Keep only the part that is still needed, or a running summary of it.".to_owned(),
        )
    } else if name != named.path() || named.kind() == HolderKind::Container {
        let smaller = if holds_tensors {
            "a number from `.item()`, a running sum, or the latest few"
        } else {
            "a summary rather than every item"
        };
        let is_mapping = chain.iter().any(|held| held.path() == name && held.derives_from("dict"));
        let bounded = if is_mapping {
            "by evicting the oldest keys, as `functools.lru_cache(maxsize=N)` does"
        } else {
            "as `collections.deque(maxlen=N)` does"
        };
        (
            format!("`{name}` gains items and does not lose them. {kept}"),
            format!(
                "Keep only what is needed later ({smaller}), clear `{name}` once it has been used, or bound it, {bounded}."
            ),
        )
    } else {
        (
            format!("More and more is kept through `{name}`. {kept}"),
            format!("Let go of `{name}` (`del`, or set it to None) once it has been used, or keep less in it."),
        )
    };
    if suspect.share(|held: Held| held.holding.through_graph) > 0.1 {
        finding.fix += " The tensors also keep their autograd graphs: store `.detach()` of them.";
    }
    if let Some(hint) = libraries::left_behind(&chain) {
        finding.why += &hint;
    }
    finding
}
