use memwhy_record::*;

fn read_bodies(bodies: impl IntoIterator<Item = Body>) -> Result<Recording, ReadError> {
    let bodies = [Body::RunStart(RunStart::default())].into_iter().chain(bodies);
    let records: Vec<_> = bodies.map(|body| Record { stream: 1, body: Some(body) }).collect();
    read_from(encode(&records).as_slice())
}

fn tick(time: f64) -> Body {
    Body::Tick(Tick { time, ..Tick::default() })
}

fn look(parents: impl IntoIterator<Item = Option<u32>>) -> Body {
    let holders = parents.into_iter().map(|parent| Holder { parent, ..Holder::default() });
    Body::Look(Look { holders: holders.collect(), ..Look::default() })
}

#[test]
fn an_absurd_record_is_counted_as_unread_and_the_others_are_kept_in_order() {
    let absurd = [
        tick(f64::NAN),
        tick(f64::INFINITY),
        Body::Tick(Tick { anonymous: u64::MAX, ..Tick::default() }),
        Body::Peak(Peak { device: u32::MAX, ..Peak::default() }),
        look([Some(0)]),
        look([Some(1), Some(0)]),
        look([None, Some(9)]),
        look((0..1000u32).map(|index| index.checked_sub(1))),
    ];
    for body in absurd {
        let recording = read_bodies([tick(2.0), body, tick(1.0)]).unwrap();
        let process = &recording.processes[0];
        assert_eq!(process.ticks.iter().map(|tick| tick.time).collect::<Vec<_>>(), [1.0, 2.0]);
        assert!(recording.unread_bytes > 0 && process.looks.is_empty() && process.peaks.is_empty());
    }
}

#[test]
fn an_enormous_request_or_limit_is_no_damage() {
    let failure = Body::FailedAllocation(FailedAllocation { bytes: 1 << 62, ..FailedAllocation::default() });
    let sweep = Body::Sweep(Sweep { limit: Some(Limit { bytes: u64::MAX, ..Limit::default() }), ..Sweep::default() });
    let recording = read_bodies([failure, sweep]).unwrap();
    assert_eq!((recording.unread_bytes, recording.processes[0].failures[0].bytes), (0, 1 << 62));
}

#[test]
fn a_small_file_cannot_stand_for_a_great_deal_of_memory() {
    let site = |frames| Body::Site(Site { frames: vec![Frame::default(); frames], ..Site::default() });
    assert!(read_bodies([site(600_000)]).unwrap().unread_bytes > 0);
    assert!(matches!(read_bodies((0..20).map(|_| site(100_000))), Err(ReadError::TooDense)));
}
