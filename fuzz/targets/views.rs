//! All that memwhy does with a recording once it is read.

#[path = "../../crates/memwhy-analysis/tests/analysis/damage/edits.rs"]
pub mod edits;

/// The binary has no library to link to.
#[allow(dead_code, unused_imports)]
#[path = "../../crates/memwhy/src/render"]
mod render {
    pub mod diff;
    pub mod excerpt;
    pub mod fit;
    pub mod html;
    pub mod ledger;
    pub mod listing;
    pub mod page;
    pub mod perfetto;
    pub mod shrink;
    pub mod usage;
    pub mod verdict;

    use verdict::Detail;

    fn place_of(device: memwhy_record::Device) -> String {
        device.to_string()
    }

    fn signal_name(signal: i32) -> String {
        signal.to_string()
    }
}

use memwhy_analysis::{Thresholds, diff, list_holders};
use memwhy_record::Recording;

/// The verdict, and one other view, so that a run stays short.
pub fn show(recording: &Recording, view: u8) {
    let report = edits::checked_report(recording);
    render::verdict::verdict(&report, 40, render::verdict::Detail::All);
    match view % 6 {
        0 => drop(serde_json::to_string(&report).unwrap()),
        1 => drop(render::listing::holders(&list_holders(recording, None), None, 40)),
        2 => drop(render::html::report(std::slice::from_ref(recording), &report).unwrap()),
        3 => drop(render::perfetto::trace(recording, &report, None)),
        4 => drop(recording.processes.last().and_then(memwhy_snapshot::export)),
        _ => {
            let start =
                Recording { processes: recording.processes.iter().take(1).cloned().collect(), ..Recording::default() };
            render::diff::diff(&diff::diff(&start, recording, Thresholds::default()).0, true, 40);
        }
    }
}
