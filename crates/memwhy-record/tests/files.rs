use std::fs;
use std::path::{Path, PathBuf};

use memwhy_record::*;

fn tick(time: f64) -> Body {
    let sites = (0..60).map(|of| Level { of, lowest: (time * 7919.0) as u64 * u64::from(of), highest: 1 << 30 });
    Body::Tick(Tick { time, sites: sites.collect(), ..Tick::default() })
}

/// An unjoined recording, and the writer of its one process.
fn start(folder: &Path) -> (PathBuf, Writer) {
    let path = folder.join("run.memwhy");
    Writer::create(&path, SUPERVISOR_STREAM, false).unwrap().append([Body::RunStart(RunStart::default())]).unwrap();
    fs::create_dir(parts_folder(&path)).unwrap();
    let mut probe = Writer::create(&parts_folder(&path).join("7.part"), 7, false).unwrap();
    probe.append([Body::ProbeStart(ProbeStart { pid: 7, ..ProbeStart::default() })]).unwrap();
    (path, probe)
}

#[test]
fn parts_read_the_same_before_and_after_joining_and_never_twice() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut probe) = start(folder.path());
    probe.append([tick(1.0), tick(2.0)]).unwrap();
    let part = fs::read(parts_folder(&path).join("7.part")).unwrap();
    let unjoined = read(&path).unwrap().processes[0].ticks.clone();
    assert_eq!(unjoined.len(), 2);

    join(&path, |_| {}).unwrap();
    assert!(!parts_folder(&path).exists());
    assert_eq!(read(&path).unwrap().processes[0].ticks, unjoined);

    fs::create_dir(parts_folder(&path)).unwrap();
    fs::write(parts_folder(&path).join("7.part"), part).unwrap();
    assert_eq!(read(&path).unwrap().processes[0].ticks, unjoined);
}

#[test]
fn a_recording_cut_or_damaged_at_any_byte_gives_its_whole_records() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut probe) = start(folder.path());
    probe.append([tick(1.0), tick(2.0), tick(3.0)]).unwrap();
    join(&path, |_| {}).unwrap();
    let whole = fs::read(&path).unwrap();
    let ticks_in = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        read(&path).map_or(0, |recording| recording.processes.first().map_or(0, |process| process.ticks.len()))
    };
    let mut counts = Vec::new();
    for at in 0..whole.len() {
        let mut damaged = whole.clone();
        damaged[at] ^= 0x55;
        counts.push(ticks_in(&whole[..at]));
        assert_eq!(ticks_in(&damaged), counts[at]);
    }
    counts.dedup();
    assert_eq!(counts, [0, 1, 2]);
}

#[test]
fn other_files_and_later_formats_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    fs::write(&path, "import torch\n").unwrap();
    assert!(matches!(read(&path), Err(ReadError::NotARecording)));
    fs::write(&path, b"MEMWHY\x02\x00").unwrap();
    assert!(matches!(read(&path), Err(ReadError::TooNew(2))));
    assert!(Writer::create(&path, 0, false).is_err());
}

#[test]
fn a_long_stream_is_thinned_and_keeps_its_ends_and_its_recent_detail() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut probe) = start(folder.path());
    for hundred in 0..260 {
        probe.append((0..100).map(|step| tick(f64::from(hundred * 100 + step) * 10.0))).unwrap();
    }
    assert!(fs::metadata(parts_folder(&path).join("7.part")).unwrap().len() < 5 << 20);
    let process = read(&path).unwrap().processes.remove(0);
    let times: Vec<f64> = process.ticks.iter().map(|tick| tick.time).collect();
    assert_eq!(process.pid, 7);
    assert_eq!((times[0], times[times.len() - 1]), (0.0, 259_990.0));
    assert_eq!(times[times.len() - 100], 259_000.0);
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] < 2600.0));
}
