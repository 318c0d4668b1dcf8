use std::collections::BTreeSet;

use memwhy_record::{Device, HolderKind, Look, Phase, SiteBytes, SiteKind, Unheld};

use super::{Cause, HolderRule, Verdict, never_wasteful};
use crate::growth;
use crate::observed::Observed;
use crate::suspects::Suspect;
use crate::{Finding, Severity};

pub static CAUSE: Cause = Cause {
    name: "held-by-native-code",
    mechanism: "Tensors pile up that no Python object reaches: a cycle through autograd, a C++ cache.",
    page: "\
No variable leads to these tensors and `gc.collect()` does not free them, because the references that keep them are in
C++, where Python's collector cannot see.

```python
loss.backward(create_graph=True)  # x -> x.grad -> its graph -> x
```

A custom `Function` that stores its output on `ctx` makes such a cycle too. An extension may also keep tensors in a cache.

## How memwhy decides

Tensor memory grows that no path from a name reaches. Where Python objects remain of the tensors, memwhy follows the
autograd graph from them and shows the cycle.

## What to change

- Use `torch.autograd.grad(..., create_graph=True)` rather than `backward(create_graph=True)`, or set `.grad = None`
  after use.
- In a custom `Function`, pass tensors to `ctx.save_for_backward` rather than setting them as attributes.
- For an extension, look for its way to clear or bound its cache.
",
};

pub(super) static RULE: HolderRule = HolderRule { applies, explain, wasteful: never_wasteful };

const GRADIENT_CYCLE: &str = "`backward(create_graph=True)` makes such a cycle, from a tensor to its `.grad` to the graph and back. Use \
    `torch.autograd.grad(..., create_graph=True)` instead, or set `.grad = None` when the gradient has been used.";
const CONTEXT_CYCLE: &str = "In a custom `Function`, pass tensors to `ctx.save_for_backward` rather than setting them on `ctx`; and keep a hook \
    from referring to its own tensor.";
const NATIVE_CACHE: &str = "Look at what the call on this line passes its tensors to: an extension that keeps them needs its cache cleared or bounded.";

fn applies(suspect: &Suspect) -> bool {
    let root = suspect.named.root();
    root.kind() == HolderKind::NativeCycle
        || root.kind() == HolderKind::NativeRoot && root.holder.lineage.iter().any(|class| class == "torch.Tensor")
}

fn explain(observed: &Observed, suspect: &Suspect, severity: Severity) -> Finding {
    let mut finding = suspect.finding(observed, &CAUSE, severity, suspect.largest());
    if suspect.named.kind() == HolderKind::NativeCycle {
        finding.why = "No variable reaches these tensors. They keep each other alive through the autograd graph, which is C++, so \
            `gc.collect()` cannot see the cycle."
            .to_owned();
        finding.fix = if suspect.named.path().split(['.', ' ']).any(|step| step == "grad") {
            GRADIENT_CYCLE
        } else {
            CONTEXT_CYCLE
        }
        .to_owned();
    } else {
        finding.holder = None;
        explain_unseen(observed, &mut finding, suspect.sites());
    }
    finding
}

fn explain_unseen(observed: &Observed, finding: &mut Finding, mut sites: impl Iterator<Item = SiteBytes>) {
    finding.why =
        "No Python object reaches this memory, so native code holds it, and `gc.collect()` cannot free it.".to_owned();
    let from_backward = sites.any(|site| observed.site(site.site).is_some_and(|site| site.phase() == Phase::Backward));
    finding.fix = if from_backward {
        format!("Some of it was made during `backward()`, which suggests a cycle through autograd. {GRADIENT_CYCLE}")
    } else {
        format!("{NATIVE_CACHE} {CONTEXT_CYCLE}")
    };
}

/// Tensors and arrays of which not even a Python object remains.
pub(super) fn detect_unheld(observed: &Observed, look: &Look, verdict: &mut Verdict) {
    let device_of = |unheld: &Unheld| {
        let site = observed.site(unheld.site).filter(|site| !verdict.sites.contains(&site.id))?;
        let is_shared_tensor = site.kind() == SiteKind::Mapping && site.library == "libc10.so";
        (matches!(site.kind(), SiteKind::Tensor | SiteKind::Array) || is_shared_tensor).then_some(Device(site.device))
    };
    let unheld: Vec<(Device, &Unheld)> =
        look.unheld.iter().filter_map(|unheld| Some((device_of(unheld)?, unheld))).collect();
    for device in unheld.iter().map(|&(device, _)| device).collect::<BTreeSet<_>>() {
        let on_device = unheld.iter().filter(|each| each.0 == device).map(|each| each.1);
        let Some(growing) = super::native_leak::Growing::among(observed, look, on_device) else { continue };
        let Some(severity) = growth::severity(observed, device, growing.grown) else { continue };
        let mut finding = growing.finding(observed, &CAUSE, severity, device);
        explain_unseen(observed, &mut finding, growing.sites());
        verdict.add(observed, finding, growing.sites());
    }
}
