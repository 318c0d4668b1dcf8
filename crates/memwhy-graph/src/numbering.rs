//! Numbers addresses in rising order. That costs about two bytes each, where a hash table would cost twenty and a cache
//! miss; and going through them by number reads memory from one end to the other.

use rustc_hash::FxHashMap;

use crate::Node;

/// Only multiples of this get a number.
const GRAIN: usize = 16;
const CELL: usize = 32 * GRAIN;
const REGION: usize = 1 << 20;
const CELLS_PER_REGION: usize = REGION / CELL;

#[derive(Clone, Copy, Default)]
struct Cell {
    /// A bit for each grain that is in the set.
    members: u32,
    members_before: u32,
}

impl Cell {
    fn offsets(self) -> impl Iterator<Item = usize> {
        let remaining = std::iter::successors(Some(self.members), |bits| Some(bits & bits.wrapping_sub(1)));
        remaining.take_while(|&bits| bits != 0).map(|bits| bits.trailing_zeros() as usize * GRAIN)
    }
}

#[derive(Default)]
pub struct AddressSet {
    /// The first cell of each region that has a member.
    regions: FxHashMap<usize, usize>,
    cells: Vec<Cell>,
    latest: Option<(usize, usize)>,
}

impl AddressSet {
    /// Refuses an address that is not a multiple of 16.
    #[inline]
    pub fn insert(&mut self, address: usize) -> bool {
        if !address.is_multiple_of(GRAIN) {
            return false;
        }
        let first = match self.latest {
            Some((region, first)) if region == address / REGION => first,
            _ => self.turn_to(address / REGION),
        };
        self.cells[first + address % REGION / CELL].members |= 1 << (address % CELL / GRAIN);
        true
    }

    fn turn_to(&mut self, region: usize) -> usize {
        let first = *self.regions.entry(region).or_insert(self.cells.len());
        self.cells.resize(self.cells.len().max(first + CELLS_PER_REGION), Cell::default());
        self.latest = Some((region, first));
        first
    }

    pub fn number(mut self) -> Numbering {
        let mut sorted_regions: Vec<_> = self.regions.iter().map(|(&region, &first)| (region, first)).collect();
        sorted_regions.sort_unstable();
        let mut count = 0;
        for &(_, first) in &sorted_regions {
            for cell in &mut self.cells[first..][..CELLS_PER_REGION] {
                cell.members_before = count;
                count += cell.members.count_ones();
            }
        }
        Numbering { set: self, sorted_regions, count: count as usize }
    }
}

#[derive(Default)]
pub struct Numbering {
    set: AddressSet,
    sorted_regions: Vec<(usize, usize)>,
    count: usize,
}

impl Numbering {
    pub fn count(&self) -> usize {
        self.count
    }

    #[inline]
    pub fn number_of(&self, address: usize) -> Option<Node> {
        let cell = self.set.cells[self.set.regions.get(&(address / REGION))? + address % REGION / CELL];
        let bit = 1 << (address % CELL / GRAIN);
        (cell.members & bit != 0 && address.is_multiple_of(GRAIN))
            .then(|| cell.members_before + (cell.members & (bit - 1)).count_ones())
    }

    pub fn address_of(&self, number: Node) -> Option<usize> {
        let is_not_past = |cell: &Cell| cell.members_before <= number;
        let regions_so_far = self.sorted_regions.partition_point(|&(_, first)| is_not_past(&self.set.cells[first]));
        let (region, first) = self.sorted_regions[regions_so_far.checked_sub(1)?];
        let cells = &self.set.cells[first..][..CELLS_PER_REGION];
        let index = cells.partition_point(is_not_past) - 1;
        let offset = cells[index].offsets().nth((number - cells[index].members_before) as usize)?;
        Some(region * REGION + index * CELL + offset)
    }

    /// Gives every address in order, some thousands at a time.
    pub fn for_each_run(&self, mut visit: impl FnMut(&[usize])) {
        const CELLS_PER_RUN: usize = 256;
        let mut run = Vec::new();
        for &(region, first) in &self.sorted_regions {
            for start in (0..CELLS_PER_REGION).step_by(CELLS_PER_RUN) {
                run.clear();
                for (index, cell) in (start..).zip(&self.set.cells[first + start..][..CELLS_PER_RUN]) {
                    cell.offsets().for_each(|offset| run.push(region * REGION + index * CELL + offset));
                }
                visit(&run);
            }
        }
    }
}
