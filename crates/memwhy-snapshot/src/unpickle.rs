//! Reads pickles of plain data, protocols 2 to 5, as a stream. Anything that would import or call is refused.

use std::io::{self, Read};

use crate::SnapshotError;
use crate::pickle::{Item, Pickle};

/// PyTorch's own viewer gives up at a quarter of this.
const LARGEST_PICKLE: u64 = 4 << 30;
/// What a pickle may take in memory: this much and this many times the bytes read, up to a most that keeps every index
/// within an item. A real snapshot takes less than its bytes.
const MEMORY_AT_FIRST: u64 = 64 << 20;
const MEMORY_PER_BYTE: u64 = 3;
const MOST_MEMORY: u64 = 3 << 30;
const DEEPEST: usize = 1000;
/// Longer strings are cut.
const LONGEST_TEXT: usize = 1024;
const LONGEST_OPCODE: usize = 9 + LONGEST_TEXT;
const CHUNK: usize = 64 << 10;

pub fn is_pickle(bytes: &[u8]) -> bool {
    matches!(bytes, [0x80, 2..=5, ..])
}

#[derive(Default)]
struct Machine {
    pickle: Pickle,
    stack: Vec<Item>,
    marks: Vec<usize>,
    memo: Vec<Item>,
}

enum Halt {
    Stop(Item),
    NotData,
    Damaged,
    TooDeep,
}

/// The data and its root.
pub fn read(mut source: impl Read) -> Result<(Pickle, Item), SnapshotError> {
    let (mut machine, mut buffer, mut offset) = (Machine::default(), Vec::with_capacity(CHUNK), 0u64);
    loop {
        let room = CHUNK - buffer.len();
        let is_last = source.by_ref().take(room as u64).read_to_end(&mut buffer)? < room;
        // Before the end, an opcode is begun only if the buffer holds all that is kept of it.
        let until = if is_last { buffer.len() } else { buffer.len() - LONGEST_OPCODE };
        let mut at = 0;
        match machine.run(&buffer, until, &mut at) {
            Err(Halt::Stop(root)) => return Ok((machine.pickle, root)),
            Err(Halt::NotData) => return Err(SnapshotError::NotData),
            Err(Halt::TooDeep) => return Err(SnapshotError::Outlandish("is nested over 1,000 deep")),
            Ok(()) if !is_last => {}
            _ => return Err(SnapshotError::Damaged(offset + at.min(buffer.len()) as u64)),
        }
        offset = offset.saturating_add(at as u64);
        let footprint =
            (machine.pickle.footprint() + size_of_val(&*machine.stack) + size_of_val(&*machine.memo)) as u64;
        if offset > LARGEST_PICKLE || footprint > MOST_MEMORY {
            return Err(SnapshotError::TooLarge);
        }
        if footprint > MEMORY_AT_FIRST + MEMORY_PER_BYTE * offset {
            return Err(SnapshotError::Outlandish("unpacks to far more than a snapshot does"));
        }
        io::copy(&mut source.by_ref().take(at.saturating_sub(buffer.len()) as u64), &mut io::sink())?;
        buffer.drain(..at.min(buffer.len()));
    }
}

/// The little-endian number that follows the opcode at `at`.
#[inline(always)]
fn argument<const WIDTH: usize>(bytes: &[u8], at: usize) -> Option<u64> {
    let mut number = [0; 8];
    number[..WIDTH].copy_from_slice(bytes.get(at + 1..at + 1 + WIDTH)?);
    Some(u64::from_le_bytes(number))
}

impl Machine {
    /// Leaves `at` on the opcode that halted it, or else at or beyond `until`.
    fn run(&mut self, bytes: &[u8], until: usize, at: &mut usize) -> Result<(), Halt> {
        while *at < until {
            *at = self.fetch_run(bytes, until, *at);
            if *at >= until {
                break;
            }
            match self.step(bytes, *at) {
                Some(length) => *at += length,
                None => {
                    return Err(match bytes[*at] {
                        b'.' => self.stack.pop().map_or(Halt::Damaged, Halt::Stop),
                        b'(' => Halt::TooDeep,
                        b'c' | b'i' | b'o' | b'R' | b'b' | b'P' | b'Q' | 0x81..=0x84 | 0x92 | 0x93 => Halt::NotData,
                        _ => Halt::Damaged,
                    });
                }
            }
        }
        Ok(())
    }

    /// Two opcodes in three fetch from the memo, mostly in long runs: a stack's frames. Returns where the run ends.
    #[inline(always)]
    fn fetch_run(&mut self, bytes: &[u8], until: usize, mut at: usize) -> usize {
        while at < until {
            let (index, length) = match bytes[at..] {
                [b'h', index, ..] => (usize::from(index), 2),
                [b'j', a, b, c, d, ..] => (u32::from_le_bytes([a, b, c, d]) as usize, 5),
                _ => break,
            };
            let Some(&item) = self.memo.get(index) else { break };
            self.stack.push(item);
            at += length;
        }
        at
    }

    /// Runs any other opcode that only builds data, and returns its length.
    #[inline(always)]
    fn step(&mut self, bytes: &[u8], at: usize) -> Option<usize> {
        let opcode = bytes[at];
        let (item, length) = match opcode {
            0x80 => return Some(2),
            0x95 => return Some(9),
            b'(' => {
                self.marks.push(self.stack.len());
                return (self.marks.len() <= DEEPEST).then_some(1);
            }
            b'a' => return self.extend(self.stack.len().checked_sub(1)?, true),
            b's' => return self.extend(self.stack.len().checked_sub(2)?, false),
            b'e' | b'u' | 0x90 => return self.marks.pop().and_then(|from| self.extend(from, opcode == b'e')),
            b'q' => return self.remember(argument::<1>(bytes, at)? as usize).map(|()| 2),
            b'r' => return self.remember(argument::<4>(bytes, at)? as usize).map(|()| 5),
            0x94 => {
                self.memo.push(*self.stack.last()?);
                return Some(1);
            }
            b'N' => (Item::OTHER, 1),
            b'G' => (Item::OTHER, 9),
            0x88 | 0x89 => (self.pickle.number((opcode == 0x88).into()), 1),
            b'K' => (self.pickle.number(argument::<1>(bytes, at)?), 2),
            b'M' => (self.pickle.number(argument::<2>(bytes, at)?), 3),
            b'J' => (self.pickle.number(argument::<4>(bytes, at)? as i32 as u64), 5),
            0x8a => self.long(bytes, at + 2, argument::<1>(bytes, at)? as usize).map(|(item, end)| (item, end - at))?,
            0x8b => (Item::OTHER, 5 + argument::<4>(bytes, at)? as usize),
            0x8c | b'C' | b'U' => self.text::<1>(bytes, at)?,
            b'X' | b'B' | b'T' => self.text::<4>(bytes, at)?,
            0x8d | 0x8e | 0x96 => self.text::<8>(bytes, at)?,
            b']' | b'}' | b')' | 0x8f => (self.pickle.container(), 1),
            0x85..=0x87 => (self.gather(self.stack.len().checked_sub(usize::from(opcode - 0x84))?)?, 1),
            b't' | b'l' | b'd' | 0x91 => (self.marks.pop().and_then(|from| self.gather(from))?, 1),
            _ => return None,
        };
        self.stack.push(item);
        Some(length)
    }

    /// A signed number of any length, and where it ends.
    #[inline(always)]
    fn long(&mut self, bytes: &[u8], start: usize, length: usize) -> Option<(Item, usize)> {
        let digits = bytes.get(start..start + length)?;
        let item = match digits {
            [.., top] if length > 8 || *top >= 0x80 => Item::OTHER,
            _ => self.pickle.number(digits.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))),
        };
        Some((item, start + length))
    }

    fn text<const WIDTH: usize>(&mut self, bytes: &[u8], at: usize) -> Option<(Item, usize)> {
        let length = argument::<WIDTH>(bytes, at).filter(|&length| length <= LARGEST_PICKLE)? as usize;
        let kept = bytes[at + 1 + WIDTH..].get(..length.min(LONGEST_TEXT))?;
        Some((self.pickle.text(kept), 1 + WIDTH + length))
    }

    fn gather(&mut self, from: usize) -> Option<Item> {
        let container = self.pickle.container();
        self.pickle.extend(container, self.stack.get(from..)?, false)?;
        self.stack.truncate(from);
        Some(container)
    }

    /// Moves the stack's items from `from` on into the container below them.
    fn extend(&mut self, from: usize, is_list: bool) -> Option<usize> {
        let (&container, more) = self.stack.get(from.checked_sub(1)?..)?.split_first()?;
        self.pickle.extend(container, more, is_list)?;
        self.stack.truncate(from);
        Some(1)
    }

    /// Pickle numbers its memo in order, so a larger index is damage and must not size the table.
    fn remember(&mut self, index: usize) -> Option<()> {
        if (self.memo.len()..self.memo.len() + 2).contains(&index) {
            self.memo.resize(index + 1, Item::OTHER);
        }
        *self.memo.get_mut(index)? = *self.stack.last()?;
        Some(())
    }
}
