use super::{Advice, Chain, find};

pub fn advise(chain: &Chain) -> Option<Advice> {
    let caches =
        |held: &&crate::evidence::Held| held.is_attribute("prediction_strategy") || held.is_attribute("_memoize_cache");
    find(chain, "gpytorch.").and(chain.iter().find(caches))?;
    Advice::new(
        "A GPyTorch model in eval mode caches its training covariance at its first prediction. `del` on the result, `gc.collect()` and \
         `empty_cache()` cannot free what the model still refers to.",
        "Call `model.train()` when a model has finished predicting, which drops the cache; `model.eval()` makes it ready again.",
    )
}
