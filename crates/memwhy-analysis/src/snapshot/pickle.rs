//! Reads and writes pickles of plain data, protocols 2 to 5. Anything that would import or call is refused.
//!
//! A snapshot refers to each stack thousands of times, so containers are kept once and shared by number.

use super::SnapshotError;

#[derive(Clone, Copy, Default)]
enum Item<'a> {
    /// None, and what snapshots have no use for, such as floats.
    #[default]
    Other,
    Number(i64),
    Text(&'a [u8]),
    /// A list, a tuple, or a dictionary's keys and values in turn.
    Container(usize),
}

pub struct Pickle<'a> {
    containers: Vec<Vec<Item<'a>>>,
    root: Item<'a>,
}

#[derive(Clone, Copy)]
pub struct Value<'a> {
    pickle: &'a Pickle<'a>,
    item: Item<'a>,
}

pub fn is_pickle(bytes: &[u8]) -> bool {
    matches!(bytes, [0x80, 2..=5, ..])
}

struct Machine<'a> {
    rest: &'a [u8],
    stack: Vec<Item<'a>>,
    marks: Vec<usize>,
    memo: Vec<Item<'a>>,
    containers: Vec<Vec<Item<'a>>>,
}

impl<'a> Machine<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(count)?;
        Some(taken)
    }

    fn unsigned(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    fn sized(&mut self, width: usize) -> Option<&'a [u8]> {
        let length = self.unsigned(width)?;
        self.take(length)
    }

    fn last(&mut self, count: usize) -> Option<usize> {
        self.stack.len().checked_sub(count)
    }

    fn gather(&mut self, from: usize) -> Option<Item<'a>> {
        self.containers.push(self.stack.get(from..)?.to_vec());
        self.stack.truncate(from);
        Some(Item::Container(self.containers.len() - 1))
    }

    fn extend(&mut self, from: usize) -> Option<()> {
        let &Item::Container(container) = self.stack.get(from.checked_sub(1)?)? else { return None };
        self.containers[container].extend(self.stack.drain(from..));
        Some(())
    }

    /// Pickle numbers its memo in order, so a larger index is damage and must not size the table.
    fn remember(&mut self, index: usize) -> Option<()> {
        self.memo
            .resize(self.memo.len().max(Some(index + 1).filter(|&length| length <= self.memo.len() + 2)?), Item::Other);
        self.memo[index] = *self.stack.last()?;
        Some(())
    }

    /// Runs one opcode that only builds data. `None` for damage.
    fn step(&mut self, opcode: u8) -> Option<()> {
        let signed = |bytes: &[u8]| match bytes.last() {
            Some(&top) if bytes.len() <= 8 => Item::Number(
                bytes.iter().rev().fold(i64::from(top as i8) >> 8, |number, &byte| number << 8 | i64::from(byte)),
            ),
            Some(_) => Item::Other,
            None => Item::Number(0),
        };
        let item = match opcode {
            0x80 => return self.take(1).map(drop),
            0x95 => return self.take(8).map(drop),
            b'(' => {
                self.marks.push(self.stack.len());
                return Some(());
            }
            b'a' | b's' => return self.last(if opcode == b'a' { 1 } else { 2 }).and_then(|from| self.extend(from)),
            b'e' | b'u' | 0x90 => return self.marks.pop().and_then(|from| self.extend(from)),
            b'q' | b'r' => {
                return self.unsigned(if opcode == b'q' { 1 } else { 4 }).and_then(|index| self.remember(index));
            }
            0x94 => return self.remember(self.memo.len()),
            b'h' | b'j' => {
                self.unsigned(if opcode == b'h' { 1 } else { 4 }).and_then(|index| self.memo.get(index).copied())?
            }
            b'N' => Item::Other,
            0x88 | 0x89 => Item::Number((opcode == 0x88).into()),
            b'K' => Item::Number(self.unsigned(1)? as i64),
            b'M' => Item::Number(self.unsigned(2)? as i64),
            b'J' => signed(self.take(4)?),
            0x8a => signed(self.sized(1)?),
            0x8b => signed(self.sized(4)?),
            b'G' => self.take(8).map(|_| Item::Other)?,
            0x8c | b'C' | b'U' => Item::Text(self.sized(1)?),
            b'X' | b'B' | b'T' => Item::Text(self.sized(4)?),
            0x8d | 0x8e | 0x96 => Item::Text(self.sized(8)?),
            b']' | b'}' | b')' | 0x8f => self.gather(self.stack.len())?,
            0x85..=0x87 => self.last(usize::from(opcode - 0x84)).and_then(|from| self.gather(from))?,
            b't' | b'l' | b'd' | 0x91 => self.marks.pop().and_then(|from| self.gather(from))?,
            _ => return None,
        };
        self.stack.push(item);
        Some(())
    }
}

impl<'a> Pickle<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Self, SnapshotError> {
        let mut machine =
            Machine { rest: bytes, stack: Vec::new(), marks: Vec::new(), memo: Vec::new(), containers: Vec::new() };
        loop {
            let damaged = SnapshotError::Damaged(bytes.len() - machine.rest.len());
            match machine.take(1).map(|opcode| opcode[0]) {
                Some(b'.') => {
                    return Ok(Self { root: machine.stack.pop().ok_or(damaged)?, containers: machine.containers });
                }
                Some(b'c' | b'i' | b'o' | b'R' | b'b' | b'P' | b'Q' | 0x81..=0x84 | 0x92 | 0x93) => {
                    return Err(SnapshotError::NotData);
                }
                opcode => opcode.and_then(|opcode| machine.step(opcode)).ok_or(damaged)?,
            }
        }
    }

    pub fn root(&self) -> Value<'_> {
        Value { pickle: self, item: self.root }
    }
}

/// What is missing or of another type reads as empty, so that fields which came or went in some release cost nothing.
impl<'a> Value<'a> {
    fn slice(self) -> &'a [Item<'a>] {
        self.identity().map_or(&[], |container| &self.pickle.containers[container])
    }

    /// Equal for references to the same container.
    pub fn identity(self) -> Option<usize> {
        if let Item::Container(container) = self.item { Some(container) } else { None }
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        self.slice().iter().map(move |&item| Self { item, ..self })
    }

    pub fn get(self, key: &str) -> Self {
        let entry = self
            .slice()
            .chunks_exact(2)
            .take(64)
            .find(|entry| matches!(entry[0], Item::Text(text) if text == key.as_bytes()));
        Self { item: entry.map_or(Item::Other, |entry| entry[1]), ..self }
    }

    /// Sizes and addresses are far below the bound, which keeps their sums from overflowing.
    pub fn number(self) -> Option<u64> {
        if let Item::Number(number) = self.item {
            u64::try_from(number).ok().filter(|&number| number < 1 << 48)
        } else {
            None
        }
    }

    pub fn text(self) -> &'a str {
        if let Item::Text(text) = self.item { str::from_utf8(&text[..text.len().min(4096)]).unwrap_or("?") } else { "" }
    }
}

/// In protocol 2, which every version of the viewer reads.
pub fn write(value: &serde_json::Value) -> Vec<u8> {
    fn put(value: &serde_json::Value, out: &mut Vec<u8>) {
        use serde_json::Value::{Array, Bool, Null, Number, Object, String};
        let text = |text: &str, out: &mut Vec<u8>| {
            out.extend([b"X", &(text.len() as u32).to_le_bytes()[..], text.as_bytes()].concat())
        };
        match value {
            Null => out.push(b'N'),
            Bool(truth) => out.push(if *truth { 0x88 } else { 0x89 }),
            Number(number) => {
                match (number.as_i64().unwrap_or(0), number.as_i64().and_then(|number| i32::try_from(number).ok())) {
                    (_, Some(small)) => out.extend([b"J", &small.to_le_bytes()[..]].concat()),
                    (large, None) => out.extend([&[0x8a, 8], &large.to_le_bytes()[..]].concat()),
                }
            }
            String(string) => text(string, out),
            Array(items) => {
                out.extend(b"](");
                items.iter().for_each(|item| put(item, out));
                out.push(b'e');
            }
            Object(entries) => {
                out.extend(b"}(");
                for (key, item) in entries {
                    text(key, out);
                    put(item, out);
                }
                out.push(b'u');
            }
        }
    }
    let mut out = vec![0x80, 2];
    put(value, &mut out);
    out.push(b'.');
    out
}
