//! What the probe was told at start-up. A forked process inherits it.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use memwhy_record::{Clock, ProbeStart};
use rustix::process::getppid;

use crate::alloc;
use crate::inventory::Inventory;

#[derive(Clone)]
pub struct Settings {
    pub parts_folder: PathBuf,
    pub clock: Clock,
    pub python_version: String,
    pub rank: Option<u32>,
    pub look_interval: Option<f64>,
    /// `import memwhy` started the probe, with no supervisor. Then it looks only when it is asked, or a GPU runs out.
    pub is_alone: bool,
    pub started: SystemTime,
    /// A forked process carries on with its copy.
    pub inventory: Arc<Mutex<Inventory>>,
}

impl Settings {
    pub fn describe_process(&self, forked: bool) -> ProbeStart {
        ProbeStart {
            time: self.clock.now(),
            pid: std::process::id(),
            parent_pid: getppid().map_or(0, |parent| parent.as_raw_nonzero().get() as u32),
            forked,
            python_version: self.python_version.clone(),
            allocator: alloc::allocator().map_or("", |allocator| allocator.library.name()).to_owned(),
            rank: self.rank,
        }
    }
}
