//! Measures how much of what a forked process inherited has been copied. That allocates nothing and leaves RSS as it
//! was, so it has to be sought.

use memwhy_record::Clock;
use memwhy_system::pages::Pages;

use crate::tracking::{TRACKER, Via};

const SHORTEST_INTERVAL: f64 = 0.5;
/// A measurement is followed by a rest this many times as long.
const REST_FACTOR: f64 = 100.0;

pub struct Copies {
    /// The serial number of the last block that came through `fork`; zero if the process was not forked.
    pub inherited: u64,
    began: f64,
    next: f64,
}

impl Copies {
    pub fn new(inherited: u64, now: f64) -> Self {
        Self { inherited, began: now, next: now + SHORTEST_INTERVAL }
    }

    pub fn is_due(&self, now: f64) -> bool {
        now >= self.next
    }

    pub fn measure(&mut self, clock: Clock) -> Option<u64> {
        let began = Some(clock.now()).filter(|now| self.inherited > 0 && now - self.began >= SHORTEST_INTERVAL)?;
        self.next = began + SHORTEST_INTERVAL;
        let pages = Pages::read().ok()?;
        let arenas = TRACKER.with(|tracker| {
            let arenas = tracker.blocks().filter(|(_, block)| block.serial <= self.inherited && block.via == Via::Mmap);
            arenas.map(|(address, block)| address..address + block.size as usize).collect::<Vec<_>>()
        });
        let copied = arenas.into_iter().flatten().map(|range| pages.exclusive_in(range)).sum();
        let now = clock.now();
        self.next = now + ((now - self.began) / 4.0).max(REST_FACTOR * (now - began)).max(SHORTEST_INTERVAL);
        Some(copied)
    }
}
