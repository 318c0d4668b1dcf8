use std::path::PathBuf;

use anyhow::Result;

use super::{ThresholdFlags, read_recording};
use crate::render::{self, Stream};

/// List what holds memory, largest first, what made the peak, and the ledger
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A recording, or a PyTorch snapshot pickle
    file: PathBuf,
    /// Only holders whose path has this text in it, or that this file or FILE:LINE allocated
    pattern: Option<String>,
    /// Say why each large holder was or was not reported
    #[arg(long)]
    reasons: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    thresholds: ThresholdFlags,
}

const EXAMPLES: &str = "\
Examples:
  memwhy why train.memwhy
  memwhy why train.memwhy cache         holders with \"cache\" in their path
  memwhy why train.memwhy train.py:41   what that line allocated
  memwhy why train.memwhy --reasons     why the verdict is what it is";

pub fn main(Arguments { file, pattern, reasons, json, thresholds }: Arguments) -> Result<u8> {
    let (recording, pattern, width) = (read_recording(&file)?, pattern.as_deref(), Stream::Out.width());
    let text = if json {
        let holders = render::holders_as_data(&memwhy_analysis::list_holders(&recording, pattern));
        let report = memwhy_analysis::analyse(&[recording], thresholds.thresholds());
        let reasons = reasons.then(|| render::reasons_as_data(&report, pattern));
        let processes = pattern.is_none().then_some(&report.processes);
        render::json(&serde_json::json!({"holders": holders, "reasons": reasons, "processes": processes}))?
    } else if reasons {
        render::reasons(&memwhy_analysis::analyse(&[recording], thresholds.thresholds()), pattern, width)
    } else {
        let holders = render::holders(&memwhy_analysis::list_holders(&recording, pattern), pattern, width);
        let report = pattern.is_none().then(|| memwhy_analysis::analyse(&[recording], thresholds.thresholds()));
        holders + &report.map_or(String::new(), |report| render::ledgers(&report, width))
    };
    Stream::Out.print(&text)?;
    Ok(0)
}
