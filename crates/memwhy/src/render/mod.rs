//! Turns reports into text. Nothing else in memwhy prints.

pub mod answer;
mod brief;
mod diff;
pub mod doctor;
mod excerpt;
pub mod fit;
pub mod fix;
pub mod html;
mod ledger;
mod listing;
pub mod live;
mod markdown;
pub mod metrics;
mod page;
pub mod perfetto;
pub mod pprof;
mod reasons;
pub mod reruns;
pub mod shrink;
pub mod size;
#[cfg(test)]
mod snapshots;
pub mod status;
pub mod trials;
mod usage;
mod verdict;
mod warning;

use std::io::{self, Write};
use std::path::Path;

use anyhow::Context;
use memwhy_record::Device;
use memwhy_report::{HostLimit, SCHEMA, units};
use page::{DIM, Page, RED, paint};

pub use brief::brief;
pub use diff::{brief_diff, diff};
pub use listing::{as_data as holders_as_data, holders, holders_now};
pub use markdown::markdown;
pub use metrics::metrics;
pub use page::plain;
pub use reasons::{as_data as reasons_as_data, reasons};
pub use status::{news, status};
pub use verdict::{Detail, jobs, ledgers, processes, verdict};
pub use warning::warning;

#[derive(Clone, Copy)]
pub enum Stream {
    Out,
    Err,
}

pub fn usable_width(columns: usize) -> usize {
    columns.clamp(40, page::FULL_WIDTH)
}

impl Stream {
    pub fn width(self) -> usize {
        let terminal = match self {
            Self::Out => terminal_size::terminal_size_of(io::stdout()),
            Self::Err => terminal_size::terminal_size_of(io::stderr()),
        };
        terminal.map_or(page::FULL_WIDTH, |(width, _)| usable_width(width.0.into()))
    }

    /// Colours are dropped unless this is a terminal that wants them. A reader that has gone away is no error.
    pub fn print(self, text: &str) -> anyhow::Result<()> {
        crate::progress::end();
        let written = match self {
            Self::Out => anstream::stdout().write_all(text.as_bytes()),
            Self::Err => anstream::stderr().write_all(text.as_bytes()),
        };
        written
            .or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
            .context("cannot write the output")
    }
}

pub fn complain(message: &str) {
    let _ = Stream::Err.print(&format!("{}: {}\n", paint(RED, "memwhy"), page::plain(message)));
}

pub fn json(report: &impl serde::Serialize) -> anyhow::Result<String> {
    #[derive(serde::Serialize)]
    struct Versioned<'a, T> {
        schema: u32,
        #[serde(flatten)]
        report: &'a T,
    }
    // JSON may hold DEL as it is, but the output stream would drop it.
    Ok(serde_json::to_string_pretty(&Versioned { schema: SCHEMA, report })?.replace('\x7f', "\\u007f") + "\n")
}

pub fn signal_name(signal: i32) -> String {
    nix::sys::signal::Signal::try_from(signal).map_or_else(|_| format!("signal {signal}"), |signal| signal.to_string())
}

pub fn place_of(device: Device) -> String {
    if device == Device::HOST { "RAM".to_owned() } else { device.to_string() }
}

/// What fills up: `the cgroup's 4.0 GiB`, `cuda:0`.
fn limit_name(device: Device, host: Option<&HostLimit>) -> String {
    let limit = host.filter(|_| device == Device::HOST);
    limit.map_or_else(|| place_of(device), |limit| format!("{} {}", limit.whose(), units::bytes(limit.bytes)))
}

/// `30 MiB/s`, for a column.
fn short_rate(bytes_per_second: f64) -> String {
    units::rate(bytes_per_second).replace(" per second", "/s").replace(" per minute", "/min").replace(" per hour", "/h")
}

fn clipped(text: &str, most: usize) -> String {
    if text.chars().count() <= most {
        text.to_owned()
    } else {
        text.chars().take(most.saturating_sub(3)).chain("...".chars()).collect()
    }
}

/// The last lines of `run`.
pub fn whereabouts(recording: Option<&Path>, trouble: Option<&str>) -> String {
    let mut page = Page::new(usize::MAX);
    if let Some(trouble) = trouble {
        page.line(format!("{}: {}", paint(RED, "memwhy"), page::plain(trouble)));
    }
    if let Some(name) = recording.map(memwhy_report::shell::quoted) {
        page.gap();
        page.line(paint(DIM, &format!("Recorded. For every holder: memwhy why {name}")));
    }
    page.finish()
}
