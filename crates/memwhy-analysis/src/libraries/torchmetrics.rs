use memwhy_report::Cure;

use super::{Advice, Chain, find};

const METRIC: &str = "torchmetrics.metric.Metric";

pub fn advise(chain: &Chain) -> Option<Advice> {
    let metric = find(chain, METRIC)?;
    let takes_thresholds = metric
        .holder
        .lineage
        .iter()
        .any(|class| class.starts_with("torchmetrics.classification.precision_recall_curve."));
    let constant = if takes_thresholds { " With `thresholds=200` this metric needs only constant memory." } else { "" };
    Advice::new(
        format!(
            "{} keeps what every `update()` or call was given until it is reset. `compute()` does not reset it.",
            metric.holder.description
        ),
        format!(
            "Call `.reset()` on `{}` after each `compute()`, such as at the end of an epoch.{constant}",
            metric.path()
        ),
    )
    .map(|advice| advice.with(Cure::ResetMetric))
}

pub fn kept_graphs(chain: &Chain) -> Option<&'static str> {
    find(chain, METRIC)
        .map(|_| "Pass detached tensors to the metric's `update()`, and `reset()` it after each `compute()`.")
}
