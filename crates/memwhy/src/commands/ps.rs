use std::io::ErrorKind;

use anyhow::{Result, anyhow, bail};
use memwhy_analysis::{Ledger, Moment, ProcessReport, Report, TreeTotal};
use memwhy_system::{maps, process};

use crate::render::{self, Stream};
use crate::supervisor::host_name;

/// Show the memory of a running process and its descendants, from outside
#[derive(clap::Args)]
pub struct Arguments {
    pid: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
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
    }));
    report.caveats.push(
        "From outside, private memory cannot be told apart. Start the program with `memwhy run` to see what holds it."
            .to_owned(),
    );
    let text = if arguments.json { render::json(&report)? } else { render::processes(&report, Stream::Out.width()) };
    Stream::Out.print(&text)?;
    Ok(0)
}

fn describe(pid: u32) -> Result<ProcessReport> {
    let missing = || anyhow!("no running program has the id {pid}; `pgrep -a python` lists Python's");
    let status = process::status(pid).ok_or_else(missing)?;
    let mappings = match maps::measured_mappings(pid) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            bail!("the memory map of process {pid} may not be read; {PERMISSION_REMEDY}")
        }
        mappings => mappings.map_err(|_| missing())?,
    };
    Ok(ProcessReport {
        pid,
        parent_pid: status.parent_pid,
        rank: None,
        node: host_name(),
        name: Some(status.name),
        examined: false,
        ledgers: vec![Ledger::of_census(&maps::outside_census(&mappings), Moment::Last, 0.0)],
        peaks: Vec::new(),
    })
}
