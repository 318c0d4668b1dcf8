//! The names of edges, packed into 32 bits.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use crate::layout::cpython::object::Object;

/// Longer keys are data rather than names, and stay out of the recording.
const LONGEST_NAME: usize = 40;

#[derive(Clone, Copy, PartialEq)]
pub enum Label {
    Attribute(u32),
    Key(u32),
    Local(u32),
    Index(u32),
    Way(Way),
}

/// Edges that have no name of their own.
#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Item,
    DictKey,
    /// To the dictionary of attributes.
    Dict,
    /// To what a cell, a wrapper or a tensor merely stands for.
    Through,
    Class,
    Unnamed,
    /// From a frame to a value on its evaluation stack.
    Temporary,
    Grad,
    GradFn,
    Base,
    NextNode,
    Saved,
    /// From the node of a custom function to its `ctx`.
    Context,
}

const WAYS: [Way; 13] = {
    use Way::*;
    [Item, DictKey, Dict, Through, Class, Unnamed, Temporary, Grad, GradFn, Base, NextNode, Saved, Context]
};

impl From<Way> for Label {
    fn from(way: Way) -> Self {
        Self::Way(way)
    }
}

impl Label {
    pub fn pack(self) -> u32 {
        match self {
            Self::Attribute(text) => text << 3,
            Self::Key(text) => text << 3 | 1,
            Self::Local(text) => text << 3 | 2,
            Self::Index(index) => index << 3 | 3,
            Self::Way(way) => (way as u32) << 3 | 4,
        }
    }

    /// `NONE`, the label of a root, comes out as an unnamed edge.
    pub fn unpack(packed: u32) -> Self {
        match (packed & 7, packed >> 3) {
            (0, text) => Self::Attribute(text),
            (1, text) => Self::Key(text),
            (2, text) => Self::Local(text),
            (3, index) => Self::Index(index),
            (_, way) => Self::Way(WAYS.get(way as usize).copied().unwrap_or(Way::Unnamed)),
        }
    }
}

/// The texts are copied during the pause, since a key may be freed as soon as it ends.
#[derive(Default)]
pub struct Labels {
    texts: String,
    ends: Vec<u32>,
    /// With part of the hash, so that the table can grow without reading the texts again.
    by_text: HashTable<(u32, u32)>,
    /// Recently seen strings, by address.
    recent: Vec<(usize, Option<u32>)>,
    scratch: String,
}

fn short_hash(text: &str) -> u32 {
    (FxBuildHasher.hash_one(text) >> 32) as u32
}

fn widened(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Labels {
    pub fn text(&self, id: u32) -> &str {
        let start = id.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        &self.texts[start as usize..self.ends[id as usize] as usize]
    }

    /// A key's text, unless it has the shape of a secret.
    pub fn public_text(&self, id: u32) -> Option<&str> {
        Some(self.text(id)).filter(|text| !memwhy_record::secrets::has_secret(text))
    }

    pub fn find(&self, text: &str) -> Option<u32> {
        let hash = short_hash(text);
        self.by_text.find(widened(hash), |&(id, its)| its == hash && self.text(id) == text).map(|&(id, _)| id)
    }

    pub fn intern(&mut self, text: &str) -> u32 {
        self.find(text).unwrap_or_else(|| {
            let (id, hash) = (self.ends.len() as u32, short_hash(text));
            self.texts.push_str(text);
            self.ends.push(self.texts.len() as u32);
            self.by_text.insert_unique(widened(hash), (id, hash), |&(_, hash)| widened(hash));
            id
        })
    }

    /// For the end of the pause, after which an address may be another object's.
    pub fn forget_objects(&mut self) {
        self.recent = Vec::new();
    }

    /// `None` unless the object is a short string.
    pub fn intern_object(&mut self, string: Object) -> Option<u32> {
        const RECENT: usize = 1 << 14;
        if self.recent.is_empty() {
            self.recent = vec![(0, None); RECENT];
        }
        let slot = (string.address() >> 4) % RECENT;
        if self.recent[slot].0 != string.address() {
            let mut text = std::mem::take(&mut self.scratch);
            text.clear();
            self.recent[slot] =
                (string.address(), string.push_text(LONGEST_NAME, &mut text).then(|| self.intern(&text)));
            self.scratch = text;
        }
        self.recent[slot].1
    }
}
