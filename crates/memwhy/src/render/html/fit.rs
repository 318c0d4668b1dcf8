//! The data of `fit`'s page.

use anyhow::Result;
use memwhy_fit::{Answer, Need};
use serde::Serialize;

use super::{data_element, document, lines_of};
use crate::render::fit::{caveats, checked, formula, margin, write_headline};

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(super) struct Fit<'a> {
    version: &'static str,
    /// With `{}` for the size.
    command: Vec<String>,
    /// The terminal's first lines.
    opening: Vec<String>,
    formula: Option<String>,
    checked: Option<String>,
    margin: Option<String>,
    caveats: Vec<String>,
    answer: &'a Answer,
    /// Predictions, by size. Empty if the runs gave no model, or overruled it.
    curve: Vec<Need>,
}

pub fn fit(answer: &Answer, curve: Vec<Need>, command: Vec<String>) -> Result<String> {
    let fit = Fit {
        version: env!("CARGO_PKG_VERSION"),
        command,
        opening: lines_of(|page| write_headline(page, answer)),
        formula: formula(answer),
        checked: checked(answer),
        margin: margin(answer),
        caveats: caveats(answer),
        answer,
        curve,
    };
    Ok(document(&data_element("fit", &fit)?))
}
