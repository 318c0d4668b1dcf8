//! Any bytes as a recording, with their checksums made right so that the damage gets past them.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (mut file, mut at) = (input.to_vec(), 8);
    while let Some(length) = file.get(at..).and_then(<[u8]>::first_chunk).map(|word| u32::from_le_bytes(*word)) {
        let end = at + 8 + length as usize;
        let Some(checksum) = file.get(at + 8..end).map(crc32fast::hash) else { break };
        file[at + 4..at + 8].copy_from_slice(&checksum.to_le_bytes());
        at = end;
    }
    if let Ok(recording) = memwhy_record::read_from(file.as_slice()) {
        memwhy_fuzz::show(&recording, input.len() as u8);
    }
});
