use super::{Advice, Chain, find};

pub fn advise(chain: &Chain) -> Option<Advice> {
    find(chain, "prometheus_client.")?;
    chain.iter().find(|held| held.is_attribute("_metrics"))?;
    Advice::of_calls(
        &["labels"],
        "A Prometheus metric keeps a time series for each set of label values that it has been given.",
        "Give `labels()` only values from a small set: the route rather than the URL, and no ids. `metric.remove(...)` drops \
         one series, and `metric.clear()` all.",
    )
}
