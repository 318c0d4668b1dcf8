//! Chooses which records of a long stream to keep: the older a stretch, the wider the gaps in it.

use rustc_hash::FxHashMap;

use crate::{Body, Record};

/// A series of like records, and the gap between kept ones as a share of their age.
fn series(body: &Body) -> Option<((u8, u32), f64, f64)> {
    Some(match body {
        Body::Tick(tick) => ((0, 0), tick.time, 0.005),
        Body::Sweep(sweep) => ((1, 0), sweep.time, 0.005),
        Body::Look(look) => ((2, 0), look.time, 0.125),
        Body::OutsideLook(look) => ((3, look.pid), look.time, 0.5),
        Body::Peak(peak) => ((4, peak.device), peak.time, 1.0),
        _ => return None,
    })
}

/// Goes over the records twice rather than hold them all, since this runs inside the observed program.
/// The first and the last of each series stay, as does every record that is in no series.
pub(crate) fn thin<I: Iterator<Item = Record>>(records: impl Fn() -> I) -> impl Iterator<Item = Record> {
    let series_of = |record: &Record| record.body.as_ref().and_then(series);
    let newest: FxHashMap<_, _> =
        records().filter_map(|each| series_of(&each)).map(|(key, time, _)| (key, time)).collect();
    let mut last_kept = FxHashMap::default();
    records().filter(move |record| {
        let Some((key, time, gap_share)) = series_of(record) else { return true };
        let keep = last_kept.get(&key).is_none_or(|last| time - last >= gap_share * (newest[&key] - time));
        if keep {
            last_kept.insert(key, time);
        }
        keep
    })
}
