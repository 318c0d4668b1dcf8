//! The flags with which `run` and `report` serve a script: `--max-peak` and `--brief`.

use anyhow::Result;
use memwhy_record::Device;
use memwhy_report::units::bytes;
use memwhy_report::{Brief, Report, Usage};

use super::sizes;
use crate::render;

pub const FAILED_CHECK: u8 = 3;

#[derive(Clone, Copy)]
struct MaxPeak {
    /// `None` for every device.
    device: Option<Device>,
    bytes: u64,
}

fn max_peak(text: &str) -> Result<MaxPeak, &'static str> {
    let (name, size) = text.split_once('=').map_or((None, text), |(name, size)| (Some(name), size));
    let device = |name: &str| match name.strip_prefix("cuda:") {
        Some(number) => number.parse().ok().map(Device::cuda),
        None => (name == "host").then_some(Device::HOST),
    };
    let device =
        name.map(|name| device(name).ok_or("a device is `host` or `cuda:N`, as in cuda:0=20GiB")).transpose()?;
    Ok(MaxPeak { device, bytes: sizes::with_unit(size)? })
}

#[derive(clap::Args)]
pub struct GateFlags {
    /// With --json: at most 4 KiB, with the peaks and the first findings. `memwhy diff` takes it as a baseline
    #[arg(long, requires = "json")]
    brief: bool,
    /// Exit with 3 if a peak is above SIZE, or the memory ran out. DEVICE is host or cuda:N [default: each]; may be repeated
    #[arg(long, value_name = "[DEVICE=]SIZE", value_parser = max_peak)]
    max_peak: Vec<MaxPeak>,
}

impl GateFlags {
    pub fn json(&self, report: &Report) -> Result<String> {
        if self.brief { Ok(render::brief(&Brief::of(report))) } else { render::json(report) }
    }

    pub fn is_set(&self) -> bool {
        !self.max_peak.is_empty()
    }

    /// Says on stderr what is above its limit, and which limit had nothing to hold.
    pub fn fails(&self, report: &Report) -> bool {
        let limit_on = |device: Device| {
            let for_device = |wanted| self.max_peak.iter().rfind(|it| it.device == wanted);
            for_device(Some(device)).or(for_device(None)).map(|it| it.bytes)
        };
        let excess = |usage: &Usage| {
            let (limit, place) =
                (limit_on(usage.device).filter(|&it| usage.peak_bytes > it)?, render::place_of(usage.device));
            let line = usage.lines.first().map(|it| format!("; {} had {} of it", it.place.short(), bytes(it.bytes)));
            let (peak, line) = (bytes(usage.peak_bytes), line.unwrap_or_default());
            Some(format!("{place} peaked at {peak}, above --max-peak's {}{line}", bytes(limit)))
        };
        let ran_out = report.outcome.out_of_memory.filter(|&device| limit_on(device).is_some());
        let ran_out = ran_out.map(|device| format!("{} ran out, which fails --max-peak", render::place_of(device)));
        let failures: Vec<String> = report.usage.iter().filter_map(excess).chain(ran_out).collect();
        let unused = self
            .max_peak
            .iter()
            .filter_map(|it| it.device)
            .filter(|&it| report.usage.iter().all(|usage| usage.device != it));
        unused.for_each(|device| {
            render::complain(&format!("no use of {device} was seen, so --max-peak says nothing of it"))
        });
        failures.iter().for_each(|failure| render::complain(failure));
        !failures.is_empty()
    }
}
