//! Which of this process's pages are resident, at one moment.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::maps::{self, Mapping};
use crate::process;

const PRESENT: u64 = 1 << 63;
const EXCLUSIVE: u64 = 1 << 56;

/// `pagemap` costs by what is mapped and `smaps` by what is resident, which is some times more for each byte. So the
/// second is asked first where the mappings come to this much, plus this many times the resident bytes.
const MAPPED_FOR_FREE: u64 = 2 << 30;
const MAPPED_PER_RESIDENT: u64 = 8;
/// The kernel makes one mapping of anonymous neighbours, so blocks that are in use may lie at the ends of an untouched one.
const LEAST_READ_AT_AN_END: u64 = 64 << 20;

pub struct Pages {
    pub mappings: Vec<Mapping>,
    /// The process's RSS as the kernel gave it.
    pub resident: u64,
    /// By address. What none of them covers is not resident.
    stretches: Vec<Stretch>,
    page_size: usize,
}

#[derive(Clone)]
struct Stretch {
    range: Range<usize>,
    residence: Residence,
}

#[derive(Clone)]
enum Residence {
    /// A bit for each page.
    Exact { present: Vec<u64>, exclusive: Vec<u64> },
    /// These bytes are taken to be spread evenly.
    Spread(u64),
}

/// The pages as the kernel gives them, in which those that were only ever read are present too.
pub struct Reading(Pages);

impl Reading {
    pub fn take() -> std::io::Result<Self> {
        let (pagemap, resident) = (File::open("/proc/self/pagemap").ok(), process::own_memory().resident);
        let mut mappings = maps::own_mappings()?;
        // Drivers reserve terabytes of address space with no access.
        let mapped: u64 = mappings.iter().filter(|it| it.accessible).map(|it| it.range.len() as u64).sum();
        let is_measured = pagemap.is_none() || mapped > MAPPED_FOR_FREE + MAPPED_PER_RESIDENT * resident;
        if is_measured {
            mappings = maps::measured_mappings(std::process::id())?;
        }
        let mut pages =
            Pages { mappings: Vec::new(), resident, stretches: Vec::new(), page_size: rustix::param::page_size() };
        let mut pagemap = pagemap.map(|file| Pagemap { file, entries: vec![0; 64 << 10], page_size: pages.page_size });
        for mapping in mappings.iter().filter(|mapping| mapping.accessible) {
            match &mut pagemap {
                Some(pagemap) if is_measured => pages.add_measured(mapping, pagemap),
                Some(pagemap) => pages.stretches.push(pagemap.read(mapping.range.clone())),
                None => pages.add_spread(mapping.range.clone(), mapping.resident),
            }
        }
        Ok(Self(Pages { mappings, ..pages }))
    }
}

impl Pages {
    pub fn read() -> std::io::Result<Self> {
        let Reading(mut pages) = Reading::take()?;
        let (before, after) = (pages.resident, process::own_memory().resident);
        pages.forget_zero_pages(before.max(after));
        // Other threads may be running: of the values that RSS passed through, take the one that fits.
        pages.resident = pages.resident_in(0..usize::MAX).clamp(before.min(after), before.max(after));
        Ok(pages)
    }

    /// For a copy of a process: those of the original as it was copied, when its RSS was `resident`.
    ///
    /// A copy has the original's anonymous pages, but it shares them all, and it lacks those of files and devices. So which were
    /// shared before, and the rest, come from a reading that the original took shortly `before`.
    pub fn of_copy(Reading(before): &Reading, resident: u64) -> std::io::Result<Self> {
        let Reading(mut pages) = Reading::take()?;
        let is_anonymous =
            |pages: &Self, address| pages.mapping_at(address).is_some_and(|it| it.named_region().is_none());
        let mut stretches = std::mem::take(&mut pages.stretches);
        stretches.retain(|stretch| is_anonymous(&pages, stretch.range.start));
        stretches.iter_mut().for_each(|stretch| stretch.take_sharing_from(before));
        pages.mappings.retain(|mapping| mapping.named_region().is_none());
        let is_free = |range: &Range<usize>| {
            let next = pages.mappings.partition_point(|mapping| mapping.range.end <= range.start);
            pages.mappings.get(next).is_none_or(|mapping| mapping.range.start >= range.end)
        };
        let is_named = |mapping: &&Mapping| mapping.named_region().is_some() && is_free(&mapping.range);
        let is_in_named = |stretch: &&Stretch| before.mapping_at(stretch.range.start).filter(is_named).is_some();
        stretches.extend(before.stretches.iter().filter(is_in_named).cloned());
        let named: Vec<Mapping> = before.mappings.iter().filter(is_named).cloned().collect();
        pages.mappings.extend(named);
        pages.mappings.sort_by_key(|mapping| mapping.range.start);
        stretches.sort_by_key(|stretch| stretch.range.start);
        (pages.stretches, pages.resident) = (stretches, resident);
        pages.forget_zero_pages(resident);
        Ok(pages)
    }

    /// Of a mapping that is mostly untouched, only the ends are read page by page.
    fn add_measured(&mut self, mapping: &Mapping, pagemap: &mut Pagemap) {
        let least = if mapping.named_region().is_none() { LEAST_READ_AT_AN_END } else { 0 };
        let (Range { start, end }, at_an_end) =
            (&mapping.range, (least + MAPPED_PER_RESIDENT * mapping.resident) as usize);
        if mapping.resident == 0 {
            return;
        }
        if 2 * at_an_end >= end - start {
            return self.stretches.push(pagemap.read(*start..*end));
        }
        let middle = start + at_an_end..end - at_an_end;
        let (first, last) = (pagemap.read(*start..middle.start), pagemap.read(middle.end..*end));
        let at_ends: u64 = [&first, &last].iter().map(|it| it.count(it.range.clone(), false, self.page_size)).sum();
        self.stretches.push(first);
        self.add_spread(middle, mapping.resident.saturating_sub(at_ends));
        self.stretches.push(last);
    }

    fn add_spread(&mut self, range: Range<usize>, bytes: u64) {
        self.stretches.push(Stretch { range, residence: Residence::Spread(bytes) });
    }

    /// A page that was only ever read maps the kernel's zero page: present, yet no part of RSS. It is never
    /// exclusive, but neither is a page shared since a fork, so `smaps` has to settle which it is.
    fn forget_zero_pages(&mut self, resident: u64) {
        if self.resident_in(0..usize::MAX) <= resident + (8 << 20) {
            return;
        }
        for measured in maps::measured_mappings(std::process::id()).unwrap_or_default() {
            // A copy of a process has none of a file's pages.
            let Some(range) = measured.named_region().is_none().then_some(measured.range) else { continue };
            let (present, exclusive) = (self.resident_in(range.clone()), self.exclusive_in(range.clone()));
            if exclusive.abs_diff(measured.resident) < present.abs_diff(measured.resident) {
                let first = self.stretches.partition_point(|stretch| stretch.range.start < range.start);
                for stretch in self.stretches[first..].iter_mut().take_while(|stretch| stretch.range.start < range.end)
                {
                    if let Residence::Exact { present, exclusive } = &mut stretch.residence {
                        present.clone_from(exclusive);
                    }
                }
            }
        }
    }

    pub fn mapping_at(&self, address: usize) -> Option<&Mapping> {
        let first_ending_after = self.mappings.partition_point(|mapping| mapping.range.end <= address);
        self.mappings.get(first_ending_after).filter(|mapping| mapping.range.start <= address)
    }

    /// Bytes of `range` on resident pages.
    pub fn resident_in(&self, range: Range<usize>) -> u64 {
        self.count(range, false)
    }

    /// Where the page's own state is not known, it goes by how much around it is resident.
    pub fn is_likely_resident(&self, address: usize) -> bool {
        const LEAST_SHARE: u64 = 64;
        self.resident_in(address..address + self.page_size) >= self.page_size as u64 / LEAST_SHARE
    }

    /// Bytes of `range` on resident pages that no other process maps, as far as those are known.
    pub fn exclusive_in(&self, range: Range<usize>) -> u64 {
        self.count(range, true)
    }

    fn count(&self, range: Range<usize>, only_exclusive: bool) -> u64 {
        let first = self.stretches.partition_point(|stretch| stretch.range.end <= range.start);
        let overlapping = self.stretches[first..].iter().take_while(|stretch| stretch.range.start < range.end);
        overlapping.map(|stretch| stretch.count(range.clone(), only_exclusive, self.page_size)).sum()
    }
}

impl Stretch {
    /// A page is exclusive unless it was there before, and shared.
    fn take_sharing_from(&mut self, before: &Pages) {
        let Residence::Exact { present, exclusive } = &mut self.residence else { return };
        let page_size = before.page_size;
        let was_shared = |range: Range<usize>| before.exclusive_in(range.clone()) < before.resident_in(range);
        for (index, (&present, exclusive)) in present.iter().zip(exclusive).enumerate() {
            let page = |bit: usize| self.range.start + (64 * index + bit) * page_size;
            *exclusive = present;
            if present != 0 && was_shared(page(0)..page(64)) {
                (0..64).filter(|&bit| was_shared(page(bit)..page(bit + 1))).for_each(|bit| *exclusive &= !(1 << bit));
            }
        }
    }

    fn count(&self, range: Range<usize>, only_exclusive: bool, page_size: usize) -> u64 {
        let base = self.range.start;
        let part = range.start.max(base) - base..range.end.min(self.range.end) - base;
        match &self.residence {
            Residence::Exact { exclusive, .. } if only_exclusive => bytes_on_set_pages(exclusive, part, page_size),
            Residence::Exact { present, .. } => bytes_on_set_pages(present, part, page_size),
            Residence::Spread(_) if only_exclusive => 0,
            Residence::Spread(bytes) => (*bytes as f64 * part.len() as f64 / self.range.len() as f64) as u64,
        }
    }
}

struct Pagemap {
    file: File,
    entries: Vec<u8>,
    page_size: usize,
}

impl Pagemap {
    fn read(&mut self, range: Range<usize>) -> Stretch {
        let (mut present, mut exclusive) = (Vec::new(), Vec::new());
        let (first_page, pages) = (range.start / self.page_size, range.len() / self.page_size);
        for first in (0..pages).step_by(self.entries.len() / 8) {
            let length = self.entries.len().min(8 * (pages - first));
            if self.file.read_exact_at(&mut self.entries[..length], 8 * (first_page + first) as u64).is_err() {
                break;
            }
            for word in self.entries[..length].as_chunks::<8>().0.chunks(64) {
                let gather = |flags: u64| {
                    word.iter()
                        .rev()
                        .fold(0, |all, entry| all << 1 | u64::from(u64::from_ne_bytes(*entry) & flags == flags))
                };
                present.push(gather(PRESENT));
                exclusive.push(gather(PRESENT | EXCLUSIVE));
            }
        }
        Stretch { range, residence: Residence::Exact { present, exclusive } }
    }
}

fn bytes_on_set_pages(bits: &[u64], bytes: Range<usize>, page_size: usize) -> u64 {
    let (mut at, mut total) = (bytes.start, 0);
    while at < bytes.end {
        let page = at / page_size;
        let Some(word) = bits.get(page / 64) else { break };
        if at.is_multiple_of(64 * page_size) && bytes.end - at >= 64 * page_size {
            total += word.count_ones() as usize * page_size;
            at += 64 * page_size;
        } else {
            let next = bytes.end.min((page + 1) * page_size);
            total += (word >> (page % 64) & 1) as usize * (next - at);
            at = next;
        }
    }
    total as u64
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[test]
    fn only_written_pages_are_resident() {
        const MIB: usize = 1 << 20;
        let mut block = vec![0u8; 96 * MIB];
        block[..32 * MIB].fill(1);
        black_box(black_box(&block)[32 * MIB..64 * MIB].iter().step_by(4096).max());
        let start = block.as_ptr() as usize;
        let pages = Pages::read().unwrap();
        assert_eq!(pages.resident_in(start + 100..start + 5000), 4900);
        assert!(pages.resident_in(start..start + 96 * MIB).abs_diff(32 * MIB as u64) <= 2 * MIB as u64);
    }
}
