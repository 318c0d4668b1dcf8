//! The early warning of `run`.

use std::path::Path;

use memwhy_analysis::forecast::Forecast;
use memwhy_report::units;

use super::page::{Page, YELLOW, paint};

pub fn warning(forecast: &Forecast, recording: Option<&Path>, width: usize) -> String {
    let (mut page, finding) = (Page::new(width), &forecast.finding);
    let what = super::limit_name(finding.device, forecast.limit.as_ref());
    // The program may be in the middle of a line.
    page.line("");
    let story = format!("if this goes on, {what} will be full in about {}", units::duration(forecast.seconds_left));
    page.wrapped(&format!("{}: ", paint(YELLOW, "memwhy: warning")), 2, &story);
    page.field("cause", &format!("{}: {}", finding.cause.name, finding.summary));
    finding.holder.iter().for_each(|holder| page.field("held by", holder));
    finding.places().for_each(|(label, place)| page.field(label, &format!("at {}", place.short())));
    recording
        .iter()
        .for_each(|path| page.field("more", &format!("memwhy report {}", memwhy_report::shell::quoted(path))));
    page.finish()
}
