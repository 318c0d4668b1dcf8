//! Any bytes as a snapshot pickle.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(recording) = memwhy_snapshot::import(input) {
        memwhy_fuzz::show(&recording, input.len() as u8);
    }
});
