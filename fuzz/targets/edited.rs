//! Real recordings with absurd values. The input chooses a recording, a view and the edits.
#![no_main]

use std::sync::LazyLock;

use memwhy_record::Record;

static REAL: LazyLock<Vec<Vec<Record>>> = LazyLock::new(|| {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/recordings")).unwrap();
    let mut paths: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let files = paths.iter().filter_map(|path| std::fs::read(path).ok());
    files
        .filter(|file| memwhy_record::begins_like_recording(file))
        .map(|file| memwhy_record::records(&file).collect())
        .collect()
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, view, script @ ..] = input else { return };
    let file = memwhy_fuzz::edits::edited(&REAL[usize::from(*choice) % REAL.len()], script);
    if let Ok(recording) = memwhy_record::read_from(file.as_slice()) {
        memwhy_fuzz::show(&recording, *view);
    }
});
