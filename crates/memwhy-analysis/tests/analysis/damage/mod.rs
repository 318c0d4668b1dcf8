//! Seeded, quick relatives of the fuzzers in `fuzz/`.

mod edits;

use memwhy_record::*;

fn real_recordings() -> Vec<Vec<u8>> {
    crate::fixtures::paths().iter().map(|path| std::fs::read(path).unwrap()).collect()
}

#[test]
fn nothing_in_a_real_recording_is_taken_for_damage() {
    for file in real_recordings() {
        assert_eq!(read_from(file.as_slice()).unwrap().unread_bytes, 0);
    }
}

#[test]
fn absurd_records_never_panic_and_ledgers_always_add_up() {
    let mut state = 1u64;
    let mut random_byte = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 56) as u8
    };
    let (mut analysed, mut warned) = (0, 0);
    for file in real_recordings().iter().filter(|file| file.len() < 60_000).step_by(2) {
        let records: Vec<_> = records(file).collect();
        for _ in 0..12 {
            let script: Vec<u8> = (0..16 * edits::EDIT_LEN).map(|_| random_byte()).collect();
            let Ok(recording) = read_from(edits::edited(&records, &script).as_slice()) else { continue };
            let report = edits::checked_report(&recording);
            memwhy_analysis::list_holders(&recording, None);
            let says_so = report.caveats.iter().any(|caveat| caveat.contains("damaged"));
            assert_eq!(says_so, recording.unread_bytes > 0, "{script:?}");
            (analysed, warned) = (analysed + 1, warned + usize::from(says_so));
        }
    }
    assert!(warned > 20 && analysed > warned, "{analysed} analysed, {warned} with a warning");
}
