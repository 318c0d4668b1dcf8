//! Which failed allocations get a look of their own. cuDNN's search for a plan and searches for a batch size fail on
//! purpose, many times, and the failure that ends the program may come after any number of those.

/// Each of these is looked at, however soon it comes.
const FREE_LOOKS: u32 = 3;
/// After each further look the program runs for this many times its length, and longer with each, before the next.
const REST_FACTOR: f64 = 5.0;

#[derive(Default)]
pub struct PostMortems {
    taken: u32,
    next: f64,
}

impl PostMortems {
    pub fn is_due(&self, now: f64) -> bool {
        now >= self.next
    }

    pub fn took(&mut self, began: f64, now: f64) {
        self.taken += 1;
        self.next = now + REST_FACTOR * f64::from((self.taken + 1).saturating_sub(FREE_LOOKS)) * (now - began);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The times of those that get a look, if each takes `length`.
    fn looked_at(failures: impl Iterator<Item = f64>, length: f64) -> Vec<f64> {
        let mut post_mortems = PostMortems::default();
        let mut look =
            |&time: &f64| post_mortems.is_due(time).then(|| post_mortems.took(time, time + length)).is_some();
        failures.filter(|time| look(time)).collect()
    }

    #[test]
    fn a_failure_after_a_burst_of_them_gets_its_look() {
        assert_eq!(looked_at((0..6).map(f64::from).chain([60.0]), 1.0), [0.0, 1.0, 2.0, 60.0]);
    }

    #[test]
    fn a_program_that_fails_all_day_loses_little_time() {
        assert!(looked_at((0..86_400).map(f64::from), 0.5).len() < 300);
    }
}
