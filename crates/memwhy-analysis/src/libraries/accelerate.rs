use memwhy_report::Cure;

use super::{Advice, Chain, find};

pub fn advise(chain: &Chain) -> Option<Advice> {
    find(chain, "accelerate.accelerator.Accelerator")?;
    chain.iter().find(|held| ["_models", "_optimizers", "_dataloaders"].iter().any(|list| held.is_attribute(list)))?;
    Advice::of_calls(
        &["prepare"],
        "An `Accelerator` lists every model, optimizer and DataLoader that it has prepared.",
        "Call `accelerator.free_memory()` after each trial.",
    )
    .map(|advice| advice.with(Cure::FreeBefore("free_memory")))
}
