//! Which of this process's pages are resident, at one moment.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::maps::{self, Mapping};
use crate::process;

const PRESENT: u64 = 1 << 63;
const EXCLUSIVE: u64 = 1 << 56;

pub struct Pages {
    pub mappings: Vec<Mapping>,
    /// The process's RSS as the kernel gave it.
    pub resident: u64,
    /// For each mapping. Empty for all where the kernel has no `pagemap`.
    bits: Vec<PageBits>,
    page_size: usize,
}

#[derive(Default)]
struct PageBits {
    present: Vec<u64>,
    exclusive: Vec<u64>,
}

impl Pages {
    /// Without `pagemap`, each mapping's resident bytes are taken to be spread evenly over it.
    pub fn read() -> std::io::Result<Self> {
        let page_size = rustix::param::page_size();
        let Ok(pagemap) = File::open("/proc/self/pagemap") else {
            let mappings = maps::measured_mappings(std::process::id())?;
            let resident = mappings.iter().map(|mapping| mapping.resident).sum();
            return Ok(Self { mappings, resident, bits: Vec::new(), page_size });
        };
        let mut entries = vec![0; 64 << 10];
        let mappings = maps::own_mappings()?;
        let before = process::own_memory().resident;
        let bits = mappings.iter().map(|mapping| read_bits(&pagemap, mapping, page_size, &mut entries)).collect();
        let after = process::own_memory().resident;
        let mut pages = Self { mappings, resident: 0, bits, page_size };
        pages.forget_zero_pages(before.max(after));
        // Other threads may be running: of the values that RSS passed through, take the one that fits.
        pages.resident = pages.resident_in(0..usize::MAX).clamp(before.min(after), before.max(after));
        Ok(pages)
    }

    /// A page that was only ever read maps the kernel's zero page: present, yet no part of RSS. It is never
    /// exclusive, but neither is a page shared since a fork, so `smaps` has to settle which it is.
    fn forget_zero_pages(&mut self, resident: u64) {
        if self.resident_in(0..usize::MAX) <= resident + (8 << 20) {
            return;
        }
        for measured in maps::measured_mappings(std::process::id()).unwrap_or_default() {
            let Ok(index) = self.mappings.binary_search_by_key(&measured.range.start, |each| each.range.start) else {
                continue;
            };
            let (present, exclusive) = (self.resident_in(measured.range.clone()), self.exclusive_in(measured.range));
            if exclusive.abs_diff(measured.resident) < present.abs_diff(measured.resident) {
                self.bits[index].present = self.bits[index].exclusive.clone();
            }
        }
    }

    pub fn mapping_at(&self, address: usize) -> Option<&Mapping> {
        self.mappings.get(self.first_ending_after(address)).filter(|mapping| mapping.range.start <= address)
    }

    /// Bytes of `range` on resident pages.
    pub fn resident_in(&self, range: Range<usize>) -> u64 {
        self.count(range, |bits| &bits.present)
    }

    /// Bytes of `range` on resident pages that no other process maps.
    pub fn exclusive_in(&self, range: Range<usize>) -> u64 {
        if self.bits.is_empty() { 0 } else { self.count(range, |bits| &bits.exclusive) }
    }

    fn first_ending_after(&self, address: usize) -> usize {
        self.mappings.partition_point(|mapping| mapping.range.end <= address)
    }

    fn count(&self, range: Range<usize>, choose: impl Fn(&PageBits) -> &[u64]) -> u64 {
        let overlapping = self.mappings.iter().enumerate().skip(self.first_ending_after(range.start));
        let overlapping = overlapping.take_while(|(_, mapping)| mapping.range.start < range.end);
        let bytes = overlapping.map(|(index, mapping)| {
            let base = mapping.range.start;
            let part = range.start.max(base) - base..range.end.min(mapping.range.end) - base;
            match self.bits.get(index) {
                Some(bits) => bytes_on_set_pages(choose(bits), part, self.page_size),
                None => (mapping.resident as f64 * part.len() as f64 / mapping.range.len() as f64) as u64,
            }
        });
        bytes.sum()
    }
}

fn read_bits(pagemap: &File, mapping: &Mapping, page_size: usize, entries: &mut [u8]) -> PageBits {
    let mut bits = PageBits::default();
    // Drivers reserve terabytes of address space with no access.
    let pages = if mapping.accessible { mapping.range.len() / page_size } else { 0 };
    for first in (0..pages).step_by(entries.len() / 8) {
        let length = entries.len().min(8 * (pages - first));
        if pagemap.read_exact_at(&mut entries[..length], 8 * (mapping.range.start / page_size + first) as u64).is_err()
        {
            break;
        }
        for word in entries[..length].as_chunks::<8>().0.chunks(64) {
            let gather = |flags: u64| {
                word.iter()
                    .rev()
                    .fold(0, |all, entry| all << 1 | u64::from(u64::from_ne_bytes(*entry) & flags == flags))
            };
            bits.present.push(gather(PRESENT));
            bits.exclusive.push(gather(PRESENT | EXCLUSIVE));
        }
    }
    bits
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
