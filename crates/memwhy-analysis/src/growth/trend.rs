//! Tells, from a size over time alone, what is still growing from what has levelled off or comes and goes.
//!
//! Only new heights count. A buffer that has filled and a list that is cleared each epoch both stop reaching them;
//! a leak does not, however much else rises and falls on top of it.

use memwhy_report::Settling;

const FEWEST_RISES: usize = 4;
const LARGEST_CREEP: u64 = 8 << 20;
pub(super) const SHORTEST_SPAN: f64 = 0.2;
/// A longer pause, as a share of the span, separates two stories: a load at the start, say, and a leak later on.
const LONGEST_PAUSE: f64 = 0.4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rise {
    pub from: f64,
    pub until: f64,
    /// Less any warm-up that was much steeper than what followed.
    pub bytes: u64,
    pub bytes_per_second: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trend {
    /// Flat, or a few jumps.
    None,
    Growing(Rise),
    Settled(Rise, Settling),
}

/// `points` are times and sizes in order of time; the first is the level to measure from. `replacing` says that new
/// blocks kept coming after the top was reached, as in a full ring buffer.
pub fn trend(points: &[(f64, u64)], end: f64, replacing: impl Fn(f64) -> bool) -> Trend {
    trend_lasting(points, end, SHORTEST_SPAN, replacing)
}

/// The same, where a rise has to last for `shortest` seconds.
pub(super) fn trend_lasting(points: &[(f64, u64)], end: f64, shortest: f64, replacing: impl Fn(f64) -> bool) -> Trend {
    let Some(&(_, base)) = points.first() else { return Trend::None };
    let mut heights: Vec<(f64, u64)> = Vec::new();
    for &(time, bytes) in points {
        match heights.last_mut() {
            Some(last) if bytes > last.1 && time - last.0 < 1e-3 => last.1 = bytes,
            last if bytes > last.as_ref().map_or(base, |last| last.1) => heights.push((time, bytes)),
            _ => {}
        }
    }
    // A creep of a few MiB on top of a large rise is not the story.
    let height = heights.last().map_or(0, |last| last.1 - base);
    let is_creep = |(rise, _): &(Rise, f64)| rise.bytes < (height / 50).min(LARGEST_CREEP);
    let before_creep = || {
        steady_rise(&heights[..heights.partition_point(|each| each.1 - base < height - height / 50)], base, shortest)
    };
    let Some((rise, pause)) =
        steady_rise(&heights, base, shortest).filter(|found| !is_creep(found)).or_else(before_creep)
    else {
        return Trend::None;
    };
    let span = rise.until - rise.from;
    // A program that has finished a leaking loop may still save and print for a while.
    let allowed = (span * if replacing(rise.until) { 0.1 } else { 0.3 }).max(1.5 * pause);
    if end - rise.until <= allowed {
        return Trend::Growing(rise);
    }
    let top = heights.iter().rfind(|height| height.0 <= rise.until).map_or(base, |height| height.1);
    let halfway = top - rise.bytes.min(top) / 2;
    let afterwards = points.iter().filter(|point| point.0 > rise.until && point.0 < end - 0.05 * span);
    let mut after_fall = afterwards.skip_while(|point| point.1 >= halfway);
    let settling = match after_fall.next() {
        None => Settling::LevelledOff,
        Some(_) if after_fall.any(|point| point.1 >= halfway) => Settling::ClearedPeriodically,
        Some(_) => Settling::Released,
    };
    Trend::Settled(rise, settling)
}

/// The last stretch of heights that rise at a kept-up pace, and the longest pause within it.
fn steady_rise(heights: &[(f64, u64)], base: u64, shortest: f64) -> Option<(Rise, f64)> {
    // Sampling noise lets a plateau creep upwards; the rise ends where all but a sliver of it is done.
    let top = heights.last()?.1;
    let sliver = (top - heights[heights.len() / 3].1) / 50;
    let heights = &heights[..=heights.partition_point(|height| height.1 < top - sliver)];
    let ((from, _), (until, top)) = (heights[0], heights[heights.len() - 1]);
    let span = until - from;
    if heights.len() < FEWEST_RISES || span < shortest {
        return None;
    }
    let pauses = heights.windows(2).map(|pair| pair[1].0 - pair[0].0).enumerate();
    let (before_pause, pause) = pauses.max_by(|a, b| a.1.total_cmp(&b.1))?;
    if pause > LONGEST_PAUSE * span {
        let (earlier, later) = heights.split_at(before_pause + 1);
        let substantial = |(rise, _): &(Rise, f64)| rise.bytes >= (top - base) / 20;
        return steady_rise(later, earlier[before_pause].1, shortest)
            .filter(substantial)
            .or_else(|| steady_rise(earlier, base, shortest));
    }
    let at = |share: f64| interpolate(heights, from + share * span);
    let (first, second, third) =
        (at(1.0 / 3.0) - base as f64, at(2.0 / 3.0) - at(1.0 / 3.0), top as f64 - at(2.0 / 3.0));
    if third < 0.3 * second {
        // It tails off, so whatever steady rise there was ended earlier.
        return steady_rise(
            &heights[..heights.partition_point(|height| height.0 < from + 0.7 * span).max(1)],
            base,
            shortest,
        );
    }
    let bytes = second + third + first.min(2.0 * second.max(third));
    let late_steps = heights.windows(2).filter(|pair| pair[0].0 >= from + span / 3.0).map(|pair| pair[1].1 - pair[0].1);
    let is_one_jump = late_steps.max().is_some_and(|step| step as f64 > 0.55 * bytes);
    let bytes_per_second = (second + third) / (span * 2.0 / 3.0);
    (!is_one_jump).then_some((Rise { from, until, bytes: bytes as u64, bytes_per_second }, pause))
}

fn interpolate(heights: &[(f64, u64)], time: f64) -> f64 {
    let after = heights.partition_point(|height| height.0 < time).clamp(1, heights.len() - 1);
    let ((earlier, low), (later, high)) = (heights[after - 1], heights[after]);
    low as f64 + (high - low) as f64 * ((time - earlier) / (later - earlier).max(1e-9)).clamp(0.0, 1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The verdict on a size in MiB over 100 seconds, with what it grew by if it is still growing.
    fn verdict(replacing: bool, size: impl Fn(f64) -> f64) -> (Option<u64>, Option<Settling>) {
        let points: Vec<_> =
            (0..=400).map(|step| f64::from(step) / 4.0).map(|time| (time, (size(time) * 1048576.0) as u64)).collect();
        match trend(&[&[(0.0, 0)], points.as_slice()].concat(), 100.0, |_| replacing) {
            Trend::Growing(rise) => (Some(rise.bytes >> 20), None),
            Trend::Settled(_, settling) => (None, Some(settling)),
            Trend::None => (None, None),
        }
    }

    fn grows_by(size: impl Fn(f64) -> f64) -> u64 {
        verdict(false, size).0.unwrap_or(0)
    }

    #[test]
    fn leaks_are_growing_whatever_their_shape() {
        assert!((480..=500).contains(&grows_by(|time| 5.0 * time)));
        assert!((400..=500).contains(&grows_by(|time| 100.0 * (time / 21.0).ceil())), "one step an epoch");
        assert!((380..=600).contains(&grows_by(|time| 5.0 * time + 10.0 * (time % 10.0))), "under a saw-tooth");
        assert!((380..=420).contains(&grows_by(|time| 5.0 * time.min(82.0))), "followed by saving the results");
        assert!(grows_by(|time| time * time / 10.0) > 900, "ever faster");
    }

    #[test]
    fn data_loaded_first_is_no_part_of_a_leak() {
        assert!((90..=140).contains(&grows_by(|time| 1000.0 * time.min(5.0) + time)));
        assert!((110..=125).contains(&grows_by(|time| 2000.0 + 4.0 * (time - 70.0).max(0.0))));
    }

    #[test]
    fn what_stops_reaching_new_heights_is_settled() {
        assert_eq!(verdict(true, |time| 5.0 * time.min(85.0)), (None, Some(Settling::LevelledOff)));
        assert_eq!(verdict(false, |time| 50.0 * time.min(30.0) + time / 50.0), (None, Some(Settling::LevelledOff)));
        assert_eq!(verdict(false, |time| 10.0 * (time % 50.0)), (None, Some(Settling::ClearedPeriodically)));
        assert_eq!(
            verdict(false, |time| if time < 40.0 { 10.0 * time } else { 0.0 }),
            (None, Some(Settling::Released))
        );
        assert_eq!(grows_by(|time| 500.0 * (1.0 - (-time / 12.0).exp())), 0, "a cache that saturates");
    }

    #[test]
    fn a_few_jumps_are_no_trend() {
        assert_eq!(verdict(false, |time| if time < 95.0 { 100.0 } else { 900.0 }), (None, None));
        assert_eq!(grows_by(|time| time / 10.0 + if time < 95.0 { 0.0 } else { 900.0 }), 9, "the creep, not the jump");
    }
}
