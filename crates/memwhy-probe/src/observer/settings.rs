//! What the probe was told at start-up. A forked process inherits it.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use memwhy_record::{Body, Clock, ProbeStart, RunStart, SUPERVISOR_STREAM, Writer};
use rustix::process::getppid;

use super::folders::Folders;
use crate::look::inventory::Inventory;
use crate::platform::real;

/// What launchers have put in the environment.
#[derive(Clone, Copy, pyo3::FromPyObject)]
#[pyo3(from_item_all)]
pub struct Ranks {
    rank: Option<u32>,
    local_rank: Option<u32>,
    node_rank: Option<u32>,
    slurm_task: Option<u32>,
}

/// What started the probe.
#[derive(Clone, PartialEq)]
pub enum Mode {
    Launched,
    /// `MEMWHY_DIR`.
    Enlisted,
    /// `memwhy attach`, with the folder that it made for this.
    Attached(PathBuf),
    /// `import memwhy`, with no supervisor. Then the probe looks only when it is asked, or a GPU runs out.
    Alone,
}

#[derive(Clone)]
pub struct Settings {
    pub mode: Mode,
    pub parts_folder: PathBuf,
    pub folders: Folders,
    pub clock: Clock,
    pub python_version: String,
    pub ranks: Ranks,
    pub look_interval: Option<f64>,
    pub max_pause: Option<Duration>,
    /// `memwhy fit` and `memwhy shrink` want a trace of the tensors, and none of the usual walks.
    pub is_traced: bool,
    pub started: SystemTime,
    /// A forked process carries on with its copy.
    pub inventory: Arc<Mutex<Inventory>>,
}

impl Settings {
    pub fn is_server(&self) -> bool {
        self.max_pause.is_some() || memwhy_system::process::is_listening()
    }

    pub fn is_alone(&self) -> bool {
        self.mode == Mode::Alone
    }

    pub fn landing(&self) -> Option<&Path> {
        if let Mode::Attached(landing) = &self.mode { Some(landing) } else { None }
    }

    pub fn describe_process(&self, forked: bool) -> ProbeStart {
        ProbeStart {
            time: self.clock.now(),
            pid: std::process::id(),
            parent_pid: getppid().map_or(0, |parent| parent.as_raw_nonzero().get() as u32),
            forked,
            python_version: self.python_version.clone(),
            allocator: real::allocator().map_or("", |allocator| allocator.library.name()).to_owned(),
            rank: self.ranks.rank,
            local_rank: self.ranks.local_rank,
            node_rank: self.ranks.node_rank,
            slurm_task: self.ranks.slurm_task,
            attached: self.landing().is_some(),
        }
    }
}

/// Starts a recording that has no supervisor, in a folder that must be new. Returns the folder for its parts.
pub fn begin_recording(path: &Path) -> std::io::Result<PathBuf> {
    let start = RunStart { memwhy_version: env!("CARGO_PKG_VERSION").to_owned(), ..RunStart::default() };
    path.parent().map(|folder| DirBuilder::new().mode(0o700).create(folder)).transpose()?;
    Writer::create(path, SUPERVISOR_STREAM, false)?.append([Body::RunStart(start)])?;
    let parts = memwhy_record::parts_folder(path);
    std::fs::create_dir(&parts).map(|()| parts)
}
