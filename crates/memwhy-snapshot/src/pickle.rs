//! Pickles of plain data in memory, and how to write one.
//!
//! A snapshot has millions of events that repeat a few keys and stacks. So an item is four bytes, and equal strings and
//! equal lists are kept once.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

/// Two bits of kind, then a small number or an index.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Item(u32);

const SMALL: u32 = 0;
const LARGE: u32 = 1;
const TEXT: u32 = 2;
/// A list, a tuple, or a dictionary's keys and values in turn.
const CONTAINER: u32 = 3;

impl Item {
    /// None, and what snapshots have no use for, such as floats and negative numbers.
    pub const OTHER: Self = Self(u32::MAX);

    fn new(kind: u32, index: usize) -> Self {
        Self((index as u32) << 2 | kind)
    }

    fn index(self, kind: u32) -> Option<usize> {
        (self.0 & 3 == kind && self != Self::OTHER).then_some(self.0 as usize >> 2)
    }
}

/// Where a container's items are.
#[derive(Clone, Copy, Default)]
struct Span {
    start: u32,
    /// `GROWN` if `start` is an index into those that were filled in several steps.
    len: u32,
}

const GROWN: u32 = u32::MAX;
const MOST_KEYS: usize = 64;

#[derive(Default)]
pub struct Pickle {
    numbers: Vec<u64>,
    texts: Vec<Box<str>>,
    text_items: FxHashMap<Box<[u8]>, Item>,
    spans: Vec<Span>,
    items: Vec<Item>,
    grown: Vec<Vec<Item>>,
    /// By the hash of their items.
    lists: FxHashMap<u64, Span>,
    /// The bytes in strings and grown containers.
    scattered: usize,
}

impl Pickle {
    /// Sizes and addresses are far below the bound, which keeps their sums from overflowing.
    #[inline]
    pub(super) fn number(&mut self, number: u64) -> Item {
        match number {
            ..0x4000_0000 => Item::new(SMALL, number as usize),
            0x4000_0000..0x1_0000_0000_0000 => {
                self.numbers.push(number);
                Item::new(LARGE, self.numbers.len() - 1)
            }
            _ => Item::OTHER,
        }
    }

    pub(super) fn text(&mut self, bytes: &[u8]) -> Item {
        self.text_items.get(bytes).copied().unwrap_or_else(|| {
            let item = Item::new(TEXT, self.texts.len());
            self.texts.push(String::from_utf8_lossy(bytes).into());
            self.text_items.insert(bytes.into(), item);
            self.scattered += 2 * bytes.len() + 96;
            item
        })
    }

    #[inline]
    pub(super) fn container(&mut self) -> Item {
        self.spans.push(Span::default());
        Item::new(CONTAINER, self.spans.len() - 1)
    }

    /// `None` if `container` is none.
    pub(super) fn extend(&mut self, container: Item, more: &[Item], is_list: bool) -> Option<()> {
        let span = self.spans.get_mut(container.index(CONTAINER)?)?;
        if span.len == 0 {
            let fresh = Span { start: self.items.len() as u32, len: more.len() as u32 };
            *span = if is_list { *self.lists.entry(FxBuildHasher.hash_one(more)).or_insert(fresh) } else { fresh };
            if span.start == fresh.start || self.items.get(span.range()) != Some(more) {
                *span = fresh;
                self.items.extend_from_slice(more);
            }
            return Some(());
        }
        if span.len != GROWN {
            self.grown.push(self.items[span.range()].to_vec());
            self.scattered += size_of::<Item>() * span.len as usize + 48;
            *span = Span { start: self.grown.len() as u32 - 1, len: GROWN };
        }
        self.grown[span.start as usize].extend_from_slice(more);
        self.scattered += size_of_val(more);
        Some(())
    }

    /// About how much memory it takes.
    pub(super) fn footprint(&self) -> usize {
        let lists = size_of_val(&*self.numbers) + size_of_val(&*self.spans) + size_of_val(&*self.items);
        lists + 32 * self.lists.len() + self.scattered
    }

    pub fn containers(&self) -> usize {
        self.spans.len()
    }

    pub fn value(&self, item: Item) -> Value<'_> {
        Value { pickle: self, item }
    }
}

impl Span {
    fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }
}

#[derive(Clone, Copy)]
pub struct Value<'a> {
    pickle: &'a Pickle,
    item: Item,
}

/// What is missing or of another type reads as empty, so that fields which came or went in some release cost nothing.
impl<'a> Value<'a> {
    fn span(self) -> Option<Span> {
        Some(self.pickle.spans[self.item.index(CONTAINER)?])
    }

    fn slice(self) -> &'a [Item] {
        match self.span() {
            Some(Span { start, len: GROWN }) => &self.pickle.grown[start as usize],
            Some(span) => &self.pickle.items[span.range()],
            None => &[],
        }
    }

    /// `None` for all but a container. Containers with the same identity have the same items.
    pub fn identity(self) -> Option<(u32, u32)> {
        self.span().map(|span| (span.start, span.len))
    }

    pub fn items(self) -> impl ExactSizeIterator<Item = Self> {
        self.slice().iter().map(move |&item| Self { item, ..self })
    }

    /// A string as this pickle knows it, for those that are looked up often.
    pub fn key(self, text: &str) -> Option<Item> {
        self.pickle.text_items.get(text.as_bytes()).copied()
    }

    pub fn at(self, key: Option<Item>) -> Self {
        let entry = self.slice().chunks_exact(2).take(MOST_KEYS).find(|entry| Some(entry[0]) == key);
        Self { item: entry.map_or(Item::OTHER, |entry| entry[1]), ..self }
    }

    pub fn get(self, key: &str) -> Self {
        self.at(self.key(key))
    }

    pub fn number(self) -> Option<u64> {
        let small = self.item.index(SMALL).map(|number| number as u64);
        small.or_else(|| Some(self.pickle.numbers[self.item.index(LARGE)?]))
    }

    pub fn text(self) -> &'a str {
        self.item.index(TEXT).map_or("", |index| &self.pickle.texts[index])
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
                // As Python writes them. memory_viz passes each batch as one call's arguments, which a browser limits.
                const BATCH: usize = 1000;
                out.push(b']');
                for batch in items.chunks(BATCH) {
                    out.push(b'(');
                    batch.iter().for_each(|item| put(item, out));
                    out.push(b'e');
                }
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

/// Python's own pickles number each container as it begins, and an export does not.
pub fn is_export(start: &[u8]) -> bool {
    start.starts_with(b"\x80\x02}(")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_list_is_written_a_thousand_items_at_a_time() {
        let bytes = super::write(&vec![serde_json::Value::Null; 2500].into());
        let batches: Vec<usize> = bytes
            .split(|&opcode| opcode == b'(')
            .skip(1)
            .map(|batch| batch.iter().filter(|&&it| it == b'N').count())
            .collect();
        assert_eq!(batches, [1000, 1000, 500]);
    }
}
