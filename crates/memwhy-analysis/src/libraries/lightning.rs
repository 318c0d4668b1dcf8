use super::{Advice, Chain, find};

/// The package has two names.
fn find_in_lightning<'a>(chain: &Chain<'a>, class: &str) -> Option<crate::evidence::Held<'a>> {
    ["lightning.pytorch", "pytorch_lightning"]
        .into_iter()
        .find_map(|package| find(chain, &format!("{package}.{class}")))
}

pub fn advise(chain: &Chain) -> Option<Advice> {
    if chain.iter().any(|held| held.is_attribute("_predictions"))
        && find_in_lightning(chain, "loops.prediction_loop").is_some()
    {
        return Advice::new(
            "`Trainer.predict` collects what every `predict_step` returns, to give it all back at the end.",
            "Pass `return_predictions=False`, and write each batch out in a `BasePredictionWriter` callback.",
        );
    }
    let owner = find_in_lightning(chain, "core.module.LightningModule")
        .or_else(|| find_in_lightning(chain, "callbacks.callback.Callback"))?;
    let list = chain
        .iter()
        .skip_while(|held| held.index != owner.index)
        .find(|held| held.derives_from("list") || held.derives_from("dict"))?;
    super::is_fixed_in_number(owner).then_some(())?;
    Advice::new(
        format!(
            "Lightning does not clear what a module or a callback collects in `{}`, so it carries over from epoch to epoch.",
            list.path()
        ),
        format!(
            "Call `self{}.clear()` in the hook that uses it, such as `on_train_epoch_end` or `on_validation_epoch_end`. For an average, \
             `self.log(name, value, on_epoch=True)` needs no list.",
            list.holder.step
        ),
    )
}

/// A trainer and its module refer to each other in many ways, so cutting one link frees nothing.
pub fn cycle(chain: &Chain) -> Option<&'static str> {
    ["core.module.LightningModule", "trainer.trainer.Trainer"].into_iter().find_map(|class| find_in_lightning(chain, class)).map(|_| {
        "Call `gc.collect()` once each Trainer is done with and its variables are gone. It and its module refer to each other in many ways."
    })
}
