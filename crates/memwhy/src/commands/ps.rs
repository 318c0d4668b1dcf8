use std::io::ErrorKind;

use anyhow::{Result, anyhow, bail};
use memwhy_record::Device;
use memwhy_report::{Moment, ProcessReport, Report, TreeTotal};
use memwhy_system::{cards, maps, process};

use crate::render::{self, Stream};
use crate::supervisor::host_name;

/// Show the memory of a running process and its descendants, from outside
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Any process, whether or not memwhy started it
    pid: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

const EXAMPLES: &str = "\
Examples:
  memwhy ps 4242
  memwhy ps \"$(pgrep -o torchrun)\" --json";

pub fn from_outside(pid: u32) -> String {
    format!(
        "From outside, private memory cannot be told apart. `memwhy attach {pid}` shows what holds it, and leaves the program running."
    )
}

/// What nvidia-smi has for each of the report's processes.
pub fn add_gpus(report: &mut Report) {
    for each in cards::uses() {
        let ledger = memwhy_analysis::ledger_of_card(Device::cuda(each.card as u8), each.bytes);
        report.processes.iter_mut().filter(|it| it.pid == each.pid).for_each(|it| it.ledgers.push(ledger.clone()));
    }
}

const PERMISSION_REMEDY: &str =
    "run memwhy as the process's own user or with sudo; in a container, add --cap-add SYS_PTRACE";

pub fn main(arguments: Arguments) -> Result<u8> {
    let mut report = Report::default();
    let mut proportional = Some(0);
    for pid in process::tree(&[arguments.pid]).into_iter().filter(|&pid| pid != std::process::id()) {
        match describe(pid) {
            Ok(described) => {
                report.processes.push(described);
                proportional = proportional.zip(process::proportional_size(pid)).map(|(sum, own)| sum + own);
            }
            Err(error) if pid == arguments.pid => return Err(error),
            Err(error) if process::status(pid).is_some() => report.caveats.push(format!("{error}.")),
            Err(_) => {}
        }
    }
    let (processes, node) = (report.processes.len(), host_name());
    report.trees.extend(proportional.filter(|_| processes > 1).map(|proportional_bytes| TreeTotal {
        node,
        processes,
        proportional_bytes,
        seconds: None,
    }));
    add_gpus(&mut report);
    report.caveats.push(from_outside(arguments.pid));
    let text = if arguments.json { render::json(&report)? } else { render::processes(&report, Stream::Out.width()) };
    Stream::Out.print(&text)?;
    Ok(0)
}

fn missing(pid: u32) -> anyhow::Error {
    anyhow!("no running program has the id {pid}; `pgrep -a python` lists Python's")
}

pub fn mappings_of(pid: u32) -> Result<Vec<maps::Mapping>> {
    process::status(pid).ok_or_else(|| missing(pid))?;
    match maps::measured_mappings(pid) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            bail!("the memory map of process {pid} may not be read; {PERMISSION_REMEDY}")
        }
        mappings => mappings.map_err(|_| missing(pid)),
    }
}

fn describe(pid: u32) -> Result<ProcessReport> {
    let (mappings, status) = (mappings_of(pid)?, process::status(pid).ok_or_else(|| missing(pid))?);
    Ok(ProcessReport {
        pid,
        parent_pid: status.parent_pid,
        rank: None,
        node: host_name(),
        name: Some(crate::supervisor::privacy::process_name(pid, &status.name)),
        examined: false,
        lifetime: 0.0..0.0,
        ledgers: vec![memwhy_analysis::ledger_of_census(&maps::outside_census(&mappings), Moment::Last, 0.0)],
        peaks: Vec::new(),
    })
}
