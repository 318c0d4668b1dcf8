//! A profile for pprof, Pyroscope and speedscope, with two sample types: by line, and by holder.
//!
//! The messages are the part of `profile.proto` that is needed.

use std::collections::BTreeMap;
use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use memwhy_analysis::stacks::{Stack, StackKind};
use memwhy_record::Frame;
use prost::Message;

const COMMENT: &str = "memwhy";

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<Pair>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(uint64, repeated, tag = "13")]
    comment: Vec<u64>,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

/// A `ValueType`, a `Label` or a `Line`: each begins with two numbers.
#[derive(Message)]
struct Pair(#[prost(uint64, tag = "1")] u64, #[prost(uint64, tag = "2")] u64);

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    value: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Pair>,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Pair>,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    filename: u64,
}

#[derive(Default)]
struct Builder {
    profile: Profile,
    strings: BTreeMap<String, u64>,
    functions: BTreeMap<(u64, u64), u64>,
    locations: BTreeMap<(u64, u32), u64>,
}

impl Builder {
    fn string(&mut self, text: &str) -> u64 {
        *self.strings.entry(text.to_owned()).or_insert_with(|| {
            self.profile.string_table.push(text.to_owned());
            self.profile.string_table.len() as u64 - 1
        })
    }

    fn location(&mut self, frame: &Frame) -> u64 {
        let (name, filename, profile) = (self.string(&frame.function), self.string(&frame.file), &mut self.profile);
        let function = *self.functions.entry((name, filename)).or_insert_with(|| {
            profile.function.push(Function { id: profile.function.len() as u64 + 1, name, filename });
            profile.function.len() as u64
        });
        *self.locations.entry((function, frame.line)).or_insert_with(|| {
            profile.location.push(Location {
                id: profile.location.len() as u64 + 1,
                line: vec![Pair(function, frame.line.into())],
            });
            profile.location.len() as u64
        })
    }
}

pub fn profile(stacks: &[Stack]) -> std::io::Result<Vec<u8>> {
    let mut builder = Builder::default();
    let [_, comment, lines, holders, bytes, device, pid] =
        ["", COMMENT, "inuse_space", "held_space", "bytes", "device", "pid"].map(|text| builder.string(text));
    for stack in stacks {
        let sample = Sample {
            location_id: stack.frames.iter().map(|frame| builder.location(frame)).collect(),
            value: [StackKind::Lines, StackKind::Holders]
                .map(|kind| if kind == stack.kind { stack.bytes } else { 0 })
                .into(),
            label: vec![
                Pair(device, builder.string(&stack.device.to_string())),
                Pair(pid, builder.string(&stack.pid.to_string())),
            ],
        };
        builder.profile.sample.push(sample);
    }
    // Messages that follow each other are merged. The strings come first, so that the file can be told by its beginning.
    let strings = Profile { string_table: std::mem::take(&mut builder.profile.string_table), ..Profile::default() };
    let sample_type = vec![Pair(lines, bytes), Pair(holders, bytes)];
    let rest = Profile { sample_type, comment: vec![comment], default_sample_type: lines, ..builder.profile };
    let mut packed = GzEncoder::new(Vec::new(), Compression::default());
    packed.write_all(&[strings.encode_to_vec(), rest.encode_to_vec()].concat()).and_then(|()| packed.finish())
}

pub fn is_own_profile(start: &[u8]) -> bool {
    let opening =
        Profile { string_table: vec![String::new(), COMMENT.to_owned()], ..Profile::default() }.encode_to_vec();
    let mut found = vec![0; opening.len()];
    GzDecoder::new(start).read_exact(&mut found).is_ok() && found == opening
}
