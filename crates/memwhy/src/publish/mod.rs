//! Analyses a recording again and again while it is written, and tells those who want to know.

mod endpoint;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use memwhy_analysis::gauges::Gauges;
use memwhy_analysis::{Acceptance, Thresholds};
use memwhy_record::Recording;
use memwhy_report::Report;

pub use self::endpoint::Endpoint;
use crate::supervisor::cpu_seconds;
use crate::{input, progress, render};

const SHORTEST_REST: Duration = Duration::from_millis(500);
/// An analysis is followed by a rest this many times as long as its CPU time.
const REST_FACTOR: f64 = 50.0;

pub enum Outlet {
    Endpoint(Endpoint),
    MetricsFile(PathBuf),
    StatusFile(PathBuf),
    Listener(Box<dyn FnMut(&Report) + Send>),
}

impl Outlet {
    fn tell(&mut self, report: &Report, gauges: &Gauges) -> io::Result<()> {
        match self {
            Self::Endpoint(endpoint) => endpoint.serve(render::metrics(gauges)),
            Self::MetricsFile(path) => {
                // A collector must never read half of it.
                let draft = path.with_added_extension(format!("{}.draft", std::process::id()));
                let is_plain = path.symlink_metadata().map_or(true, |about| about.is_file());
                match is_plain {
                    true => fs::write(&draft, render::metrics(gauges)).and_then(|()| fs::rename(draft, path))?,
                    false => overwrite(path, &render::metrics(gauges))?,
                }
            }
            Self::StatusFile(path) => overwrite(path, &render::status(report, gauges))?,
            Self::Listener(listen) => listen(report),
        }
        Ok(())
    }
}

/// In place, since Kubernetes mounts the file itself; and never empty, since the kill may come at any moment.
fn overwrite(path: &Path, text: &str) -> io::Result<()> {
    let mut file = File::options().write(true).create(true).truncate(false).open(path)?;
    file.write_all(text.as_bytes()).and_then(|()| file.set_len(text.len() as u64))
}

#[derive(Clone)]
pub struct Publisher {
    outlets: Arc<Mutex<Vec<Outlet>>>,
    thresholds: Thresholds,
    acceptances: Vec<Acceptance>,
}

impl Publisher {
    /// With no outlet it does nothing.
    pub fn start(recording: PathBuf, outlets: Vec<Outlet>, thresholds: Thresholds, acceptances: &[Acceptance]) -> Self {
        let publisher = Self { outlets: Arc::new(Mutex::new(outlets)), thresholds, acceptances: acceptances.to_vec() };
        if publisher.has_outlets() {
            let publisher = publisher.clone();
            progress::in_background(move || publisher.keep_publishing(&recording));
        }
        publisher
    }

    fn outlets(&self) -> std::sync::MutexGuard<'_, Vec<Outlet>> {
        self.outlets.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn has_outlets(&self) -> bool {
        !self.outlets().is_empty()
    }

    fn keep_publishing(&self, path: &Path) {
        while self.has_outlets() {
            let began = cpu_seconds();
            if let Ok(recording) = memwhy_record::read(path).map(input::with_outlines) {
                let (report, gauges) = self.analyse(recording);
                self.outlets().iter_mut().for_each(|outlet| _ = outlet.tell(&report, &gauges));
            }
            std::thread::sleep(Duration::from_secs_f64(REST_FACTOR * (cpu_seconds() - began)).max(SHORTEST_REST));
        }
    }

    fn analyse(&self, recording: Recording) -> (Report, Gauges) {
        let mut report = memwhy_analysis::analyse(std::slice::from_ref(&recording), self.thresholds);
        memwhy_analysis::accept(&mut report, &self.acceptances);
        let gauges = Gauges::of(&recording, &report);
        (report, gauges)
    }

    /// The files get the final verdict, and nothing after it.
    pub fn finish(self, read: impl FnOnce() -> Option<Recording>) {
        let mut files = std::mem::take(&mut *self.outlets());
        files.retain(|outlet| matches!(outlet, Outlet::MetricsFile(_) | Outlet::StatusFile(_)));
        if let Some((report, gauges)) = (!files.is_empty()).then(read).flatten().map(|it| self.analyse(it)) {
            files.iter_mut().for_each(|outlet| _ = outlet.tell(&report, &gauges));
        }
    }
}
