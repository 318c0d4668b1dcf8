//! Whether a traced program's steps have begun to repeat, so that more of them would show nothing new.

use rustc_hash::FxHashSet;

/// The steps that must follow the last new one. The first has the optimizer's state beside its activations, and the
/// second has what the first left behind.
const REPEATS: u32 = 2;
/// Where the sizes or the code differ from step to step, this many are a sample.
const SAMPLE: u32 = 16;
/// What rises for longer than this is a leak, and has no fullest.
const LONGEST_FILL: u32 = 8192;

#[derive(Clone, Copy, Default)]
struct Step {
    /// Sums, since threads allocate in no fixed order.
    stacks: u64,
    bytes: u64,
    highest: u64,
}

#[derive(Default)]
pub struct Steps {
    /// `None` before the first has begun.
    current: Option<Step>,
    pub finished: u32,
    seen: FxHashSet<(u64, u64)>,
    /// The number of the last step that ran other code, or at other sizes, than any before it.
    last_new: u32,
    highest: u64,
    /// The number of the last step that took notably more memory than any before it.
    last_higher: u32,
    /// The last step's peak, and how many in a row have each passed the one before.
    latest: u64,
    rises: u32,
}

impl Steps {
    /// `live` is the size of all tensors, this one included.
    pub(super) fn note(&mut self, stack: u64, bytes: u64, live: u64) {
        if let Some(step) = &mut self.current {
            *step = Step {
                stacks: step.stacks.wrapping_add(stack),
                bytes: step.bytes + bytes,
                highest: step.highest.max(live),
            };
        }
    }

    pub(super) fn begin_next(&mut self) {
        let Some(step) = self.current.replace(Step::default()) else { return };
        self.finished += 1;
        if self.seen.insert((step.stacks, step.bytes)) {
            self.last_new = self.finished;
        }
        self.rises = if step.highest > std::mem::replace(&mut self.latest, step.highest) { self.rises + 1 } else { 0 };
        if step.highest > self.highest + self.highest / 100 {
            (self.highest, self.last_higher) = (step.highest, self.finished);
        }
    }

    /// Inputs of many lengths make every step new, and so does a key-value cache, which must be seen at its fullest.
    pub fn have_settled(&self) -> bool {
        let is_filling = (SAMPLE / 2..LONGEST_FILL).contains(&self.rises);
        let is_sampled = !is_filling && self.finished >= SAMPLE && self.finished >= 2 * self.last_higher;
        self.finished >= self.last_new + REPEATS && self.last_new > 0 || is_sampled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many steps it takes, if each has one allocation: its stack, its size, and all that is then alive.
    fn settles_after(step: impl Fn(u64) -> (u64, u64, u64)) -> Option<u64> {
        let mut steps = Steps::default();
        steps.begin_next();
        (1..500).find(|&number| {
            let (stack, bytes, live) = step(number);
            steps.note(stack, bytes, live);
            steps.begin_next();
            steps.have_settled()
        })
    }

    #[test]
    fn two_repeats_after_the_last_new_step_are_enough() {
        assert_eq!(settles_after(|number| (number.min(2), 100, 1000)), Some(4));
    }

    #[test]
    fn steps_of_many_sizes_are_sampled() {
        assert_eq!(settles_after(|number| (1, 100 + number, 1000 + number % 3)), Some(16));
    }

    #[test]
    fn a_cache_is_followed_while_it_is_still_below_the_prompts_peak() {
        let live = |number: u64| if number == 1 { 9000 } else { 1000 + number % 200 };
        assert_eq!(settles_after(|number| (1, number, live(number))), Some(200));
    }

    #[test]
    fn a_cache_that_fills_is_followed_until_it_has_been_emptied() {
        assert_eq!(settles_after(|number| (1, number % 100, 1000 + 50 * (number % 100))), Some(102));
    }
}
