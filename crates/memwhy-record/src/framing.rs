//! The bytes around records: a file header, then frames that each carry a length and a checksum.

use prost::Message;

use crate::Record;

pub const FORMAT_VERSION: u16 = 1;
const MAGIC: &[u8; 6] = b"MEMWHY";
pub(crate) const HEADER_LEN: usize = 8;
const FRAME_HEADER_LEN: usize = 8;

/// Real records stay under 1 MiB; the bound keeps a damaged length from costing memory.
const MAX_RECORD_LEN: usize = 64 << 20;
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
}

impl<'a> Frames<'a> {
    pub(crate) fn after_header(file: &'a [u8]) -> Self {
        Self { rest: file.get(HEADER_LEN..).unwrap_or_default() }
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
        let record = decode(payload)?;
        self.rest = rest;
        Some(record)
    }
}

fn decode(payload: &[u8]) -> Option<Record> {
    match payload.split_first()? {
        (&PLAIN, message) => Record::decode(message).ok(),
        (&LZ4, packed) => {
            let (length, block) = lz4_flex::block::uncompressed_size(packed).ok()?;
            let message = (length <= MAX_RECORD_LEN).then(|| lz4_flex::decompress(block, length))?.ok()?;
            Record::decode(message.as_slice()).ok()
        }
        _ => None,
    }
}
