//! One file for each verb. Each `main` returns the exit code; an error is input that cannot be used.

mod accepted;
pub mod answer;
pub mod attach;
pub mod completions;
pub mod diff;
pub mod doctor;
pub mod dump;
pub mod enlist;
pub mod explain;
pub mod export;
pub mod fit;
pub mod fix;
mod gate;
mod output;
pub mod ps;
pub mod report;
mod reruns;
pub mod run;
pub mod shrink;
pub mod size;
mod sizes;
pub mod top;
mod tracing;
pub mod try_settings;
pub mod walk;
mod watching;
pub mod why;

use memwhy_analysis::Thresholds;
use memwhy_report::units::MIB;

use self::accepted::AcceptFlags;
use self::reruns::{InPlaceFlag, last_lines, tell};
use crate::input::read_recording;

fn seconds(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|seconds: &f64| seconds.is_finite() && *seconds >= 0.0)
        .ok_or("expected a number of seconds")
}

#[derive(clap::Args)]
#[command(next_help_heading = "Thresholds")]
pub struct ThresholdFlags {
    /// Steady growth of this much is a problem; a bare number is in MiB
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = sizes::in_mib_or_with_unit)]
    min_growth: u64,
    /// Waste of this much is a problem, if it is also --min-waste-percent of the total
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = sizes::in_mib_or_with_unit)]
    min_waste: u64,
    /// See --min-waste
    #[arg(long, value_name = "PERCENT", default_value_t = 20, value_parser = clap::value_parser!(u8).range(..=100))]
    min_waste_percent: u8,
}

impl ThresholdFlags {
    fn thresholds(&self) -> Thresholds {
        Thresholds {
            growth: self.min_growth.max(MIB),
            waste: self.min_waste.max(MIB),
            waste_share: f64::from(self.min_waste_percent) / 100.0,
        }
    }
}

#[derive(clap::Args)]
struct DetailFlag {
    /// Show every finding in full, also the notes that do not bear on the problem, and the ledgers
    #[arg(long)]
    all: bool,
}

impl DetailFlag {
    fn detail(&self) -> crate::render::Detail {
        if self.all { crate::render::Detail::All } else { crate::render::Detail::Folded }
    }
}
