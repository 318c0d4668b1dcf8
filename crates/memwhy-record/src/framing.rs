//! The bytes around records: a file header, then frames that each carry a length and a checksum.

use std::borrow::Cow;

use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use crate::Record;

pub const FORMAT_VERSION: u16 = 1;
const MAGIC: &[u8; 6] = b"MEMWHY";
pub(crate) const HEADER_LEN: usize = 8;
const FRAME_HEADER_LEN: usize = 8;

/// Real records stay under 1 MiB; the bound keeps a damaged length from costing memory.
const MAX_RECORD_LEN: usize = 64 << 20;
/// An empty message takes two bytes in a file and up to two hundred in memory, so a large record's are counted first.
const COUNT_FIELDS_FROM: usize = 256 << 10;
const MOST_FIELDS: usize = 500_000;
const DEEPEST_MESSAGE: usize = 8;
const COMPRESS_FROM: usize = 256;
const PLAIN: u8 = 0;
const LZ4: u8 = 1;

pub(crate) fn header() -> Vec<u8> {
    [MAGIC.as_slice(), &FORMAT_VERSION.to_le_bytes()].concat()
}

/// The format version, if the bytes begin like a recording.
pub(crate) fn version(file: &[u8]) -> Option<u16> {
    file.strip_prefix(MAGIC)?.first_chunk().copied().map(u16::from_le_bytes)
}

pub fn begins_like_recording(file: &[u8]) -> bool {
    file.starts_with(MAGIC)
}

/// The whole file that holds these records.
pub fn encode<'a>(records: impl IntoIterator<Item = &'a Record>) -> Vec<u8> {
    let mut file = header();
    records.into_iter().for_each(|record| push_frame(record, &mut file));
    file
}

/// A file's records as they were written, unchecked.
pub fn records(file: &[u8]) -> impl Iterator<Item = Record> {
    Frames::after_header(file)
}

pub(crate) fn push_frame(record: &Record, out: &mut Vec<u8>) {
    let message = record.encode_to_vec();
    let payload = if message.len() < COMPRESS_FROM {
        [&[PLAIN], message.as_slice()].concat()
    } else {
        [&[LZ4], lz4_flex::compress_prepend_size(&message).as_slice()].concat()
    };
    out.extend((payload.len() as u32).to_le_bytes());
    out.extend(crc32fast::hash(&payload).to_le_bytes());
    out.extend(payload);
}

/// The records of a file, up to the first frame that is cut or damaged.
pub(crate) struct Frames<'a> {
    rest: &'a [u8],
    /// The length of the records so far, when unpacked.
    pub(crate) unpacked: usize,
}

impl<'a> Frames<'a> {
    pub(crate) fn after_header(file: &'a [u8]) -> Self {
        Self { rest: file.get(HEADER_LEN..).unwrap_or_default(), unpacked: 0 }
    }

    pub(crate) fn unread(&self) -> usize {
        self.rest.len()
    }
}

impl Iterator for Frames<'_> {
    type Item = Record;

    fn next(&mut self) -> Option<Record> {
        let word = |at: usize| self.rest.get(at..)?.first_chunk().copied().map(u32::from_le_bytes);
        let (length, checksum) = (word(0)? as usize, word(4)?);
        let (payload, rest) = self.rest[FRAME_HEADER_LEN..].split_at_checked(length)?;
        if crc32fast::hash(payload) != checksum {
            return None;
        }
        let message = unpack(payload)?;
        if message.len() >= COUNT_FIELDS_FROM && count_lists(&message, DEEPEST_MESSAGE) > MOST_FIELDS {
            return None;
        }
        let record = Record::decode(&*message).ok()?;
        (self.rest, self.unpacked) = (rest, self.unpacked + message.len());
        Some(record)
    }
}

fn unpack(payload: &[u8]) -> Option<Cow<'_, [u8]>> {
    /// LZ4 can do no better.
    const BEST_RATIO: usize = 256;
    match payload.split_first()? {
        (&PLAIN, message) => (message.len() <= MAX_RECORD_LEN).then_some(message.into()),
        (&LZ4, packed) => {
            let (length, block) = lz4_flex::block::uncompressed_size(packed).ok()?;
            let is_possible = length <= MAX_RECORD_LEN.min(BEST_RATIO * block.len());
            is_possible.then(|| lz4_flex::decompress(block, length))?.ok().map(Cow::Owned)
        }
        _ => None,
    }
}

/// At least the number of messages and strings within a message. Text that looks like a message adds a few.
fn count_lists(mut message: &[u8], depth: usize) -> usize {
    let mut count = 0;
    while let Ok((tag, wire_type)) = decode_key(&mut message) {
        if wire_type != WireType::LengthDelimited {
            if skip_field(wire_type, tag, &mut message, DecodeContext::default()).is_err() {
                break;
            }
            continue;
        }
        let length = decode_varint(&mut message).ok().and_then(|length| usize::try_from(length).ok());
        let Some((inner, rest)) = length.and_then(|length| message.split_at_checked(length)) else { break };
        count += 1 + depth.checked_sub(1).map_or(0, |depth| count_lists(inner, depth));
        message = rest;
    }
    count
}
