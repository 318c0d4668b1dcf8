use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{read_recording, seconds};
use crate::render::{self, Stream};
use crate::supervisor::WalkRequest;

/// Ask a program that is running under memwhy for a heap walk now, and list its holders
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The recording that `memwhy run` or `memwhy attach` is writing
    file: PathBuf,
    /// How long to wait for the walk; 0 only asks
    #[arg(long, value_name = "SECONDS", default_value_t = 30.0, value_parser = seconds)]
    wait: f64,
}

const EXAMPLES: &str = "\
The program pauses for about as long as gc.collect() takes. It gets no signal.

Examples:
  memwhy walk train.memwhy
  memwhy walk --wait 0 train.memwhy   from a script, without waiting";

pub fn main(Arguments { file, wait }: Arguments) -> Result<u8> {
    let (mut request, began) = (WalkRequest::send(&file)?, Instant::now());
    if wait == 0.0 {
        return Ok(0);
    }
    while !request.is_answered() && began.elapsed().as_secs_f64() < wait {
        std::thread::sleep(Duration::from_millis(50));
    }
    let recording = read_recording(&file)?;
    ensure!(
        recording.processes.iter().any(|process| request.has_walked(process)),
        "no walk came: the program has ended, is stopped, or holds the GIL in one long call; \
         give --wait more time, or see the last walk with `memwhy why`"
    );
    Stream::Out.print(&render::holders(&memwhy_analysis::list_holders(&recording, None), None, Stream::Out.width()))?;
    Ok(0)
}
