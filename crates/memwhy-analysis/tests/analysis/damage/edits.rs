//! Damage that a checksum does not show: sound frames with absurd contents. It works on the wire format, so it reaches
//! every field, those of later releases too. The fuzzer uses it as well.

use memwhy_analysis::Thresholds;
use memwhy_record::{Record, Recording};
use memwhy_report::Report;
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

/// The bytes that describe one edit: which record, which field, and what becomes of it.
pub const EDIT_LEN: usize = 6;

const NUMBERS: [u64; 12] =
    [0, 1, 2, 7, 255, 1 << 27, (1 << 32) - 1, 1 << 40, 1 << 50, (1 << 63) - 1, 1 << 63, u64::MAX];
const TIMES: [f64; 10] = [0.0, -1.0, 1e-300, 0.5, 3.0, 1e10, -1e10, 1e300, f64::INFINITY, f64::NAN];
const TEXTS: [&str; 8] = ["", ".", "[*]", "é/€.py", "\x1b[2J\n", "['", "torch.nn.modules.module.Module", "/dev/zero"];

#[derive(Clone)]
enum Field {
    Number(u64),
    Fixed(WireType, Vec<u8>),
    Bytes(Vec<u8>),
    Message(Vec<(u32, Field)>),
}

fn parse(mut bytes: &[u8]) -> Option<Vec<(u32, Field)>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let (tag, kind) = decode_key(&mut bytes).ok()?;
        let field = match kind {
            WireType::Varint => Field::Number(decode_varint(&mut bytes).ok()?),
            WireType::SixtyFourBit => Field::Fixed(kind, bytes.split_off(..8)?.to_vec()),
            WireType::ThirtyTwoBit => Field::Fixed(kind, bytes.split_off(..4)?.to_vec()),
            WireType::LengthDelimited => {
                let length = decode_varint(&mut bytes).ok()? as usize;
                let inner = bytes.split_off(..length)?;
                let is_text = inner.iter().all(|&byte| byte >= b' ');
                (!is_text).then(|| parse(inner)).flatten().map_or_else(|| Field::Bytes(inner.to_vec()), Field::Message)
            }
            _ => return None,
        };
        fields.push((tag, field));
    }
    Some(fields)
}

fn encode(fields: &[(u32, Field)]) -> Vec<u8> {
    let mut out = Vec::new();
    for (tag, field) in fields {
        let (kind, bytes) = match field {
            Field::Number(number) => {
                encode_key(*tag, WireType::Varint, &mut out);
                encode_varint(*number, &mut out);
                continue;
            }
            Field::Fixed(kind, bytes) => (*kind, bytes.clone()),
            Field::Bytes(bytes) => (WireType::LengthDelimited, bytes.clone()),
            Field::Message(inner) => (WireType::LengthDelimited, encode(inner)),
        };
        encode_key(*tag, kind, &mut out);
        if kind == WireType::LengthDelimited {
            encode_varint(bytes.len() as u64, &mut out);
        }
        out.extend(bytes);
    }
    out
}

fn change(field: &mut Field, choice: usize) {
    let time = TIMES[choice % TIMES.len()];
    match field {
        Field::Number(number) => *number = NUMBERS[choice % NUMBERS.len()],
        Field::Fixed(WireType::SixtyFourBit, bytes) => *bytes = time.to_le_bytes().into(),
        Field::Bytes(bytes) if bytes.is_ascii() => *bytes = TEXTS[choice % TEXTS.len()].into(),
        Field::Fixed(_, bytes) | Field::Bytes(bytes) => {
            bytes.iter_mut().zip((time as f32).to_le_bytes()).for_each(|(byte, new)| *byte = new);
        }
        Field::Message(inner) => inner.clear(),
    }
}

fn count(fields: &[(u32, Field)]) -> usize {
    fields.iter().map(|(_, field)| if let Field::Message(inner) = field { 1 + count(inner) } else { 1 }).sum()
}

/// Edits the field that comes `place`th in a walk of the tree.
fn edit(fields: &mut Vec<(u32, Field)>, mut place: usize, action: u8, choice: usize) {
    for index in 0..fields.len() {
        let size = count(&fields[index..=index]);
        if place >= size {
            place -= size;
            continue;
        }
        let tag = fields[index].0;
        return match (&mut fields[index].1, action % 8) {
            (Field::Message(inner), _) if place > 0 => edit(inner, place - 1, action, choice),
            (_, 0) => drop(fields.remove(index)),
            (_, 1) => fields.insert(index, fields[index].clone()),
            // A field that was left out for being zero.
            (Field::Message(inner), 2) => {
                inner.push((choice as u32 / 16 + 1, Field::Number(NUMBERS[choice % NUMBERS.len()])))
            }
            (_, 3) => fields.iter_mut().filter(|field| field.0 == tag).for_each(|field| change(&mut field.1, choice)),
            (field, _) => change(field, choice),
        };
    }
}

/// The file of these records after the edits that `script` describes.
pub fn edited(records: &[Record], script: &[u8]) -> Vec<u8> {
    let mut records = records.to_vec();
    for &[record, low, high, action, choice, kind] in script.as_chunks::<EDIT_LEN>().0 {
        // By kind first, or the many ticks and sites would get nearly all the edits.
        let kind_of = |record: &Record| record.body.as_ref().map(std::mem::discriminant);
        let mut kinds = Vec::new();
        records.iter().map(kind_of).for_each(|kind| kinds.extend((!kinds.contains(&kind)).then_some(kind)));
        let Some(&kind) = kinds.get(usize::from(kind) % kinds.len().max(1)) else { break };
        let alike: Vec<usize> = (0..records.len()).rev().filter(|&index| kind_of(&records[index]) == kind).collect();
        let index = alike[usize::from(record) % alike.len()];
        match action {
            0..8 => drop(records.remove(index)),
            8..12 => records.retain(|record| kind_of(record) != kind),
            12..20 => records.push(records[index].clone()),
            _ => {
                let mut fields = parse(&records[index].encode_to_vec()).unwrap_or_default();
                let place = usize::from(u16::from_le_bytes([low, high])) % count(&fields).max(1);
                edit(&mut fields, place, action, choice.into());
                Record::decode(encode(&fields).as_slice()).into_iter().for_each(|record| records[index] = record);
            }
        }
    }
    memwhy_record::encode(&records)
}

/// Panics unless every ledger adds up.
pub fn checked_report(recording: &Recording) -> Report {
    let report = memwhy_analysis::analyse(std::slice::from_ref(recording), Thresholds::default());
    for ledger in report.processes.iter().flat_map(|process| &process.ledgers) {
        let sum: i128 = ledger.rows.iter().map(|row| i128::from(row.bytes)).sum();
        assert_eq!(sum, i128::from(ledger.total_bytes), "{ledger:?}");
    }
    report
}
