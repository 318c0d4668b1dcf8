//! What a process had already when memwhy attached. It has no sites and no ages, and it is no growth.

use memwhy_record::{Device, Look};

use super::Observed;

impl<'a> Observed<'a> {
    pub fn is_attached(&self) -> bool {
        self.process.probe.as_ref().is_some_and(|probe| probe.attached)
    }

    /// The walk that was taken on attaching. A worker that was forked since has none.
    pub fn baseline(&self) -> Option<&'a Look> {
        self.walks().next().filter(|_| self.is_attached() && !self.is_forked())
    }

    /// The most by which a device's total has risen since. A cache that only swaps old blocks for new ones, which are
    /// tracked, adds nothing to that. There is no such bound where all was tracked.
    pub fn rise_since_attach(&self, device: Device) -> u64 {
        let rise = |totals: Vec<u64>| totals.iter().max().zip(totals.first()).map_or(0, |(most, first)| most - first);
        match device {
            _ if !self.is_attached() => u64::MAX,
            Device::HOST => rise(self.process.ticks.iter().map(|tick| tick.anonymous).collect()),
            _ => rise(self.process.looks.iter().map(|look| self.total_on(device, look)).collect()),
        }
    }

    /// Of all that it allocated, whether or not it kept it.
    pub fn bytes_allocated(&self) -> u64 {
        self.work().values().fold(0, |sum, work| sum.saturating_add(work.allocated.total()))
    }
}
