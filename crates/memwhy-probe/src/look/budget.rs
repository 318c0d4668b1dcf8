//! How much memory a walk may take.
//!
//! The program goes on allocating during a walk, and so do the job's other processes. So a walk keeps as much free as it
//! has taken, which gives it time to notice them and to give its own back.

const MIB: u64 = 1 << 20;
/// Kept free besides, since noticing takes as long however small the walk is.
const KEPT_FREE: u64 = 24 * MIB;
/// Bytes a second at which a job on many cores can touch new pages.
const FASTEST_FILLING: f64 = 20e9;
const SHORTEST_INTERVAL: f64 = 0.001;
/// Together, the walks that have not waited for their turn take one part in this many of the headroom.
const PARTS_WITHOUT_TURN: f64 = 4.0;

#[derive(Clone, Copy)]
pub struct Headroom {
    /// How much more the process can take.
    pub bytes: u64,
    /// The process's share of what is in use under the same limit.
    pub own_share: f64,
}

#[derive(Debug, PartialEq)]
pub enum Fit {
    Fits,
    /// It fits only if no other process walks on this scale at the same time.
    FitsInTurn,
    TooLarge,
}

pub struct Budget {
    /// The latest reading of the headroom, with the walk's size at that time added back.
    room: u64,
    without_turn: u64,
    read_at: f64,
}

impl Budget {
    pub fn new(headroom: Headroom, now: f64) -> Self {
        let without_turn = (headroom.bytes as f64 * headroom.own_share / PARTS_WITHOUT_TURN) as u64;
        Self { room: headroom.bytes, without_turn, read_at: now }
    }

    pub fn room(&self) -> u64 {
        self.room
    }

    /// What the program may allocate during the walk without having to wait for it.
    pub fn allowance(&self) -> u64 {
        self.room / 4
    }

    /// Whether the others could have taken what is to spare since the last reading.
    pub fn needs_reading(&self, size: u64, now: f64) -> bool {
        let to_spare = self.room.saturating_sub(2 * size + KEPT_FREE);
        now - self.read_at >= (to_spare as f64 / FASTEST_FILLING).max(SHORTEST_INTERVAL)
    }

    pub fn note_reading(&mut self, headroom: u64, size: u64, now: f64) {
        (self.room, self.read_at) = (headroom.saturating_add(size), now);
    }

    pub fn judge(&self, size: u64) -> Fit {
        match size {
            _ if 2 * size + KEPT_FREE > self.room => Fit::TooLarge,
            _ if size > self.without_turn => Fit::FitsInTurn,
            _ => Fit::Fits,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn budget(mib: u64, own_share: f64) -> Budget {
        Budget::new(Headroom { bytes: mib * MIB, own_share }, 0.0)
    }

    #[test]
    fn a_walk_leaves_as_much_free_as_it_takes() {
        assert_eq!([100, 101].map(|mib| budget(224, 1.0).judge(mib * MIB)), [Fit::FitsInTurn, Fit::TooLarge]);
    }

    #[test]
    fn eight_ranks_walk_at_once_only_within_their_shares() {
        assert_eq!([25, 26].map(|mib| budget(800, 0.125).judge(mib * MIB)), [Fit::Fits, Fit::FitsInTurn]);
    }

    #[test]
    fn its_own_memory_is_not_held_against_it_and_that_of_others_is() {
        let mut budget = budget(1000, 1.0);
        budget.note_reading(800 * MIB, 200 * MIB, 1.0);
        assert_eq!(budget.judge(200 * MIB), Fit::Fits);
        budget.note_reading(220 * MIB, 200 * MIB, 2.0);
        assert_eq!(budget.judge(200 * MIB), Fit::TooLarge);
    }

    #[test]
    fn the_less_there_is_to_spare_the_sooner_it_is_read_again() {
        let needs_reading = |mib, now| budget(mib, 1.0).needs_reading(50 * MIB, now);
        assert!(needs_reading(130, 0.002) && !needs_reading(130, 0.0005));
        assert!(needs_reading(10_000, 0.6) && !needs_reading(10_000, 0.4));
    }
}
