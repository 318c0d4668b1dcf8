use std::io::Write;

use anyhow::Result;

use crate::supervisor::enlist::Job;

/// Joins a starting Python to its job's recording in MEMWHY_DIR. That Python is the only caller
#[derive(clap::Args)]
pub struct Arguments {
    pid: u32,
    /// Be the job's supervisor
    #[arg(long)]
    supervise: bool,
}

pub fn main(Arguments { pid, supervise }: Arguments) -> Result<u8> {
    let job = Job::of(pid)?;
    if supervise {
        job.supervise(pid)?
    } else {
        std::io::stdout().write_all(&job.join(pid)?)?
    }
    Ok(0)
}
