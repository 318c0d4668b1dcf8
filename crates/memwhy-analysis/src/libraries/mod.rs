//! What is known about libraries. It never decides a cause; it only sharpens the advice for one.

mod accelerate;
mod gpytorch;
mod lightning;
mod matplotlib;
pub mod native_caches;
mod peft;
mod pytorch;
mod spacy;
mod standard_library;
mod torchmetrics;
mod transformers;

use memwhy_record::Device;

use crate::evidence::Held;

pub struct Advice {
    pub why: String,
    pub fix: String,
}

impl Advice {
    fn new(why: impl Into<String>, fix: impl Into<String>) -> Option<Self> {
        Some(Self { why: why.into(), fix: fix.into() })
    }
}

/// The holders from a root down to where the bytes are.
type Chain<'a> = [Held<'a>];

/// The first holder on the way whose class, or a base of it, has a name that begins so.
fn find<'a>(chain: &Chain<'a>, class_prefix: &str) -> Option<Held<'a>> {
    chain.iter().copied().find(|held| held.holder.lineage.iter().any(|class| class.starts_with(class_prefix)))
}

/// Whether the memory is in these same objects, rather than in more and more of them.
fn is_fixed_in_number(held: Held) -> bool {
    !held.is_in_container() || held.holder.members == 1
}

/// Advice for a holder that grows. A metric inside a Lightning module is the metric's business, so order matters.
pub fn for_chain(chain: &Chain) -> Option<Advice> {
    let libraries = [
        gpytorch::advise,
        torchmetrics::advise,
        matplotlib::advise,
        peft::advise,
        spacy::advise,
        accelerate::advise,
        transformers::advise,
        standard_library::advise,
        pytorch::advise,
        lightning::advise,
    ];
    libraries.into_iter().find_map(|advise| advise(chain))
}

pub fn for_kept_exceptions(chain: &Chain) -> Option<&'static str> {
    standard_library::kept_exceptions(chain)
}

pub fn for_cycle(chain: &Chain) -> Option<&'static str> {
    matplotlib::cycle(chain).or_else(|| lightning::cycle(chain))
}

pub fn for_kept_graphs(chain: &Chain) -> Option<&'static str> {
    [pytorch::kept_graphs, torchmetrics::kept_graphs, transformers::kept_graphs]
        .into_iter()
        .find_map(|advise| advise(chain))
}

/// A sentence for GPU memory below a module that is not its parameters or buffers.
pub fn left_behind(chain: &Chain) -> Option<String> {
    find(chain, "torch.nn.modules.module.Module").filter(|module| module.device() != Device::HOST)?;
    let rule =
        "`.cpu()` and `.to()` move only a module's parameters and buffers, and leave any other tensor on the GPU.";
    match chain.iter().find(|held| held.holder.weights_on_host) {
        Some(module) => {
            Some(format!(" `{}` is on the CPU, but these tensors did not go with it: {rule}", module.path()))
        }
        None => find(chain, "torch.nn.parameter.Parameter").is_none().then(|| format!(" {rule}")),
    }
}
