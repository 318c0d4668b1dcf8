//! One tensor that `torch.cat` kept extending until a request was refused.
//!
//! On a GPU that can fill the card between two ticks, and the tensor's one block is always new. But the refused request
//! tells its history: it is the tensor and one more piece, and the tensor is many such pieces.

use memwhy_report::Iteration;

use super::Subject;
use super::pace::Pace;
use super::tuning::*;
use crate::evidence::Observed;

pub fn pace(observed: &Observed, subject: &Subject) -> Option<Pace> {
    let (failure, _) = observed.post_mortem(subject.device)?;
    let is_in_cat = observed.models_at_failure(subject.device)?.operators.iter().any(|operator| operator == "cat");
    let is_its_successor =
        subject.held.is_some() && subject.sites().next().is_some_and(|site| site.site == failure.site);
    let piece = failure.bytes.checked_sub(subject.bytes).filter(|&piece| piece > 0)? as f64;
    let is_many_pieces = subject.bytes as f64 >= FEWEST_PIECES * piece;
    let is_seen_then = subject.look.time >= failure.time;
    (is_in_cat && is_its_successor && is_many_pieces && is_seen_then)
        .then_some(Pace { iteration: Iteration::Item, bytes_each: piece })
}
