//! How each device's peak changed, and the line that changed it. A brief report has all that this needs.

use memwhy_report::units::{MIB, bytes};
use memwhy_report::{Brief, BriefLine, BriefPlace, BriefUsage};
use serde::Serialize;

use super::is_notable;

/// Beyond what is allocated or idle, the peaks of two runs of one job differ by up to one part in this many.
const NOISE_PART: u64 = 10;
/// A line is named if it has one part in this many of a change.
const LEAST_PART: u64 = 4;

#[derive(Clone, Copy)]
pub enum Increase {
    Bytes(u64),
    Share(f64),
}

/// A side without the device has 0.
#[derive(Debug, Serialize)]
pub struct PeakChange {
    pub device: String,
    /// As the limit counts it.
    pub before_bytes: u64,
    pub after_bytes: u64,
    /// `None` unless both runs have it.
    pub before_allocated_bytes: Option<u64>,
    pub after_allocated_bytes: Option<u64>,
    pub line: Option<LineChange>,
    #[serde(skip)]
    idle_after: u64,
}

#[derive(Debug, Serialize)]
pub struct LineChange {
    /// In the run in which it had more.
    #[serde(flatten)]
    pub place: BriefPlace,
    pub before_bytes: u64,
    pub after_bytes: u64,
}

impl PeakChange {
    /// The figures that do not vary between runs, where there are any.
    pub fn compared(&self) -> (u64, u64) {
        self.before_allocated_bytes.zip(self.after_allocated_bytes).unwrap_or((self.before_bytes, self.after_bytes))
    }

    /// Memory that no hook sees, such as the pages that workers copy, counts once it is beyond the noise.
    pub fn exceeds(&self, increase: Increase) -> bool {
        let allowed = |before: u64| match increase {
            Increase::Bytes(bytes) => before.saturating_add(bytes),
            Increase::Share(share) => before.saturating_add((share * before as f64) as u64),
        };
        let ((before, after), in_use) = (self.compared(), self.after_bytes.saturating_sub(self.idle_after));
        after > allowed(before) || in_use > allowed(self.before_bytes).saturating_add(self.before_bytes / NOISE_PART)
    }

    pub fn is_notable(&self) -> bool {
        let (before, after) = self.compared();
        is_notable(before, after) || self.before_bytes.abs_diff(self.after_bytes) > self.before_bytes / NOISE_PART
    }

    pub fn in_words(&self) -> String {
        let place = if self.device == "host" { "in RAM".to_owned() } else { format!("on {}", self.device) };
        let totals = format!("{} to {}", bytes(self.before_bytes), bytes(self.after_bytes));
        let (before, after) = self.compared();
        let change = |before: u64, after: u64| {
            let percent =
                (before > 0).then(|| format!(" ({:.0}%)", 100.0 * before.abs_diff(after) as f64 / before as f64));
            let verb = if after > before { "rose" } else { "fell" };
            format!("{verb} by {}{}", bytes(before.abs_diff(after)), percent.unwrap_or_default())
        };
        let line = self.line.as_ref().map_or(String::new(), |line| {
            format!(" {} went from {} to {}.", line.place, bytes(line.before_bytes), bytes(line.after_bytes))
        });
        match () {
            () if !self.is_notable() && before.abs_diff(after) < MIB.max(before / 200) => {
                format!("The peak {place} is about the same, at {}.", bytes(self.after_bytes))
            }
            () if self.after_allocated_bytes.is_some() && (is_notable(before, after) || !self.is_notable()) => {
                format!(
                    "The peak {place} went from {totals}: what the program allocates {}.{line}",
                    change(before, after)
                )
            }
            () => format!("The peak {place} {}, from {totals}.{line}", change(self.before_bytes, self.after_bytes)),
        }
    }
}

/// The largest change first.
pub fn compare_peaks(before: &Brief, after: &Brief) -> Vec<PeakChange> {
    let mut devices: Vec<&String> = before.usage.iter().chain(&after.usage).map(|usage| &usage.device).collect();
    devices.sort();
    devices.dedup();
    let of_device = |device: &String| {
        let [old, new] = [before, after].map(|brief| brief.usage.iter().find(|usage| usage.device == *device));
        let figure = |usage: Option<&BriefUsage>, of: fn(&BriefUsage) -> u64| usage.map_or(0, of);
        let allocated = old.and_then(|it| it.allocated_bytes).zip(new.and_then(|it| it.allocated_bytes));
        let mut change = PeakChange {
            device: device.clone(),
            before_bytes: figure(old, |it| it.peak_bytes),
            after_bytes: figure(new, |it| it.peak_bytes),
            before_allocated_bytes: allocated.map(|(before, _)| before),
            after_allocated_bytes: allocated.map(|(_, after)| after),
            line: None,
            idle_after: figure(new, |it| it.idle_bytes),
        };
        let ((then, now), [old, new]) = (change.compared(), [old, new].map(|it| it.map_or(&[][..], |it| &it.lines)));
        let gain = if now >= then { largest_gain(old, new) } else { largest_gain(new, old) };
        let gain = gain.filter(|(line, less)| line.bytes - less >= MIB.max(then.abs_diff(now) / LEAST_PART));
        change.line = gain.filter(|_| then.abs_diff(now) >= MIB).map(|(line, less)| {
            let (before_bytes, after_bytes) = if now >= then { (less, line.bytes) } else { (line.bytes, less) };
            LineChange { place: line.place.clone(), before_bytes, after_bytes }
        });
        change
    };
    let mut changes: Vec<PeakChange> = devices.into_iter().map(of_device).collect();
    changes.sort_by_key(|change| std::cmp::Reverse(change.compared().0.abs_diff(change.compared().1)));
    changes
}

/// The line of `more` that gained most, with what it has in `less`.
///
/// An edit moves lines, so those of one file are paired by their bytes, the most alike first.
fn largest_gain<'a>(less: &[BriefLine], more: &'a [BriefLine]) -> Option<(&'a BriefLine, u64)> {
    let mut pairs: Vec<(usize, usize)> =
        (0..less.len()).flat_map(|old| (0..more.len()).map(move |new| (old, new))).collect();
    pairs.retain(|&(old, new)| less[old].place.file == more[new].place.file);
    pairs.sort_by_key(|&(old, new)| {
        (less[old].bytes.abs_diff(more[new].bytes), less[old].place.line.abs_diff(more[new].place.line))
    });
    let mut partners: Vec<Option<usize>> = vec![None; more.len()];
    for (old, new) in pairs {
        if partners[new].is_none() && !partners.contains(&Some(old)) {
            partners[new] = Some(old);
        }
    }
    let gains = more.iter().zip(partners).map(|(line, old)| (line, old.map_or(0, |old| less[old].bytes)));
    gains.filter(|(line, less)| line.bytes > *less).max_by_key(|(line, less)| line.bytes - less)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(all: &[(u32, u64)]) -> Vec<BriefLine> {
        let line = |&(line, mib)| BriefLine { place: BriefPlace { file: "a.py".to_owned(), line }, bytes: mib * MIB };
        all.iter().map(line).collect()
    }

    #[test]
    fn lines_that_only_moved_are_not_blamed() {
        let gain = |less, more| largest_gain(&lines(less), &lines(more)).map(|(it, less)| (it.place.line, less / MIB));
        assert_eq!(gain(&[(5, 400), (9, 100)], &[(6, 400), (10, 100), (5, 50)]), Some((5, 0)));
        assert_eq!(gain(&[(5, 400), (9, 100)], &[(15, 400), (19, 160)]), Some((19, 100)));
        assert_eq!(gain(&[(5, 400)], &[(7, 400)]), None);
        assert_eq!(gain(&[(4, 45)], &[(6, 68), (5, 52)]), Some((6, 0)));
    }

    #[test]
    fn freed_heap_fails_no_gate_and_untracked_memory_does() {
        let exceeds = |after: u64, idle: u64| {
            let (device, allocated) = (String::new(), Some(500));
            let (before_allocated_bytes, after_allocated_bytes) = (allocated, allocated);
            let (before_bytes, after_bytes, idle_after) = (600, after, idle);
            PeakChange {
                device,
                before_bytes,
                after_bytes,
                before_allocated_bytes,
                after_allocated_bytes,
                line: None,
                idle_after,
            }
            .exceeds(Increase::Share(0.05))
        };
        assert_eq!([exceeds(900, 350), exceeds(680, 0), exceeds(900, 50)], [false, false, true]);
    }
}
