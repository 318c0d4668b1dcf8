use super::{Advice, Chain, find};

pub fn advise(chain: &Chain) -> Option<Advice> {
    find(chain, "peft.")?;
    // A layer files each adapter's modules under its name.
    find(chain, "torch.nn.modules.container.ModuleDict").or(find(chain, "torch.nn.parameter.Parameter"))?;
    Advice::of_calls(
        &["load_adapter", "add_adapter"],
        "Each `load_adapter` or `add_adapter` adds that adapter's weights to the model, and `set_adapter` only chooses among them.",
        "Call `model.delete_adapter(name)` when an adapter is done with, after `set_adapter` has made another one active.",
    )
}
