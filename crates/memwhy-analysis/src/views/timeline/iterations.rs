//! How far the program had got: its training steps all along, and its loops at each heap walk.

use memwhy_record::Look;
use serde::Serialize;

use super::curves::buckets;
use super::rounded;
use crate::evidence::{Line, Observed};

#[derive(Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct LoopPosition {
    /// `train.py:41`, where the loop begins.
    pub place: String,
    /// How often its body has begun in this run of it.
    pub iteration: u64,
    /// How often it will in all, where its iterator says so.
    pub of: Option<u64>,
}

/// Times, each with the calls of `backward()` by then. Only those at which the count had changed.
pub fn steps(observed: &Observed, points: usize) -> Vec<(f64, u64)> {
    let (steps, ticks) = (observed.steps(), &observed.process.ticks);
    let rises: Vec<usize> = (0..ticks.len()).filter(|&tick| steps.after(tick) > steps.before(tick)).collect();
    let times: Vec<f64> = rises.iter().map(|&tick| ticks[tick].time).collect();
    let lasts = buckets(&times, points).into_iter().map(|bucket| bucket.end - 1);
    lasts.map(|last| (rounded(times[last]), steps.after(rises[last]))).collect()
}

pub fn loops_at(observed: &Observed, look: &Look) -> Vec<LoopPosition> {
    let known = Line::running_loops(observed.run.recording, look).filter_map(|(line, code, position)| {
        let iteration = position.iterations.filter(|&count| count > 0)?;
        // A DataLoader's `left` is in samples, and its iterations are batches.
        let of = position.left.filter(|_| position.taken == iteration).and_then(|left| left.checked_add(iteration));
        Some(LoopPosition { place: line.start_of(code).short(), iteration, of })
    });
    known.collect()
}
