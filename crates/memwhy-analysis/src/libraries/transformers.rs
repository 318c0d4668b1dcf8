use memwhy_record::Frame;

use super::{Advice, Chain, find, is_fixed_in_number};

const OUTPUT: &str = "transformers.utils.generic.ModelOutput";
pub const SHARING: &str = "Call `from_pretrained` once, before the workers start. Forked workers then share the model; pass spawned ones \
    `model.share_memory()` as an argument, which they map instead of copying.";

pub fn loads_model(frame: &Frame) -> bool {
    frame.function == "from_pretrained" && frame.file.ends_with("/transformers/modeling_utils.py")
}

pub fn advise(chain: &Chain) -> Option<Advice> {
    // While the logits are being joined, a local of the function that does that is the nearest name for them.
    let is_being_joined =
        chain.first().is_some_and(|root| matches!(root.name(), "nested_concat" | "torch_pad_and_concatenate"));
    if is_being_joined || find(chain, "transformers.trainer_pt_utils.EvalLoopContainer").is_some() {
        return Advice::new(
            "To call `compute_metrics`, the `Trainer` gathers the logits of the whole evaluation set.",
            "Pass `preprocess_logits_for_metrics=lambda out, labels: (out[0] if isinstance(out, tuple) else out).argmax(-1)` to the \
             `Trainer`; `compute_metrics` then gets the predicted ids.",
        );
    }
    if let Some(output) = find(chain, OUTPUT).filter(|&output| !is_fixed_in_number(output)) {
        return Advice::new(
            format!(
                "Each {} that is kept has all that the model returned: the logits, and any key-value cache, hidden states and attentions.",
                output.holder.description
            ),
            "Keep only the field that you need, reduced, such as `output.logits[:, -1].argmax(-1)` or `output.sequences`.",
        );
    }
    let cache = find(chain, "transformers.cache_utils.Cache")?;
    if is_fixed_in_number(cache) {
        Advice::new(
            "A key-value cache gains an entry in every layer for each token that goes through it.",
            "Start a new cache for each conversation, drop its last n tokens with `.crop(-n)`, or lower `max_new_tokens`.",
        )
    } else {
        Advice::new(
            "Each kept key-value cache has an entry in every layer for every token.",
            "Drop `past_key_values` once a sequence is finished, or pass `use_cache=False`.",
        )
    }
}

pub fn kept_graphs(chain: &Chain) -> Option<&'static str> {
    find(chain, OUTPUT).map(
        |_| "Calling a transformers model records gradients; only `generate` and `pipeline` turn them off for you.",
    )
}
