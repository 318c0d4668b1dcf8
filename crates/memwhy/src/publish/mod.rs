//! Analyses a recording again and again while it is written, and tells those who want to know.

mod endpoint;
mod files;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use memwhy_analysis::gauges::Gauges;
use memwhy_analysis::{Acceptance, Thresholds};
use memwhy_record::Recording;
use memwhy_report::Report;

pub use self::endpoint::Endpoint;
pub use self::files::LiveFile;
use crate::supervisor::cpu_seconds;
use crate::{input, progress, render};

const SHORTEST_REST: Duration = Duration::from_millis(500);
/// An analysis is followed by a rest this many times as long as its CPU time.
const REST_FACTOR: f64 = 50.0;

pub enum Outlet {
    Endpoint(Endpoint),
    MetricsFile(LiveFile),
    StatusFile(LiveFile),
    Listener(Box<dyn FnMut(&Report) + Send>),
}

impl Outlet {
    fn wants_updates(&self) -> bool {
        !matches!(self, Self::MetricsFile(file) | Self::StatusFile(file) if file.is_stream())
    }

    fn tell(&mut self, report: &Report, gauges: &Gauges) -> io::Result<()> {
        match self {
            Self::Endpoint(endpoint) => endpoint.serve(render::metrics(gauges, None)),
            Self::MetricsFile(file) => file.replace(render::metrics(gauges, Some(&file.stem())))?,
            Self::StatusFile(file) => file.overwrite(render::status(report, gauges))?,
            Self::Listener(listen) => listen(report),
        }
        Ok(())
    }
}

#[derive(Clone)]
pub struct Publisher {
    outlets: Arc<Mutex<Vec<Outlet>>>,
    thresholds: Thresholds,
    acceptances: Vec<Acceptance>,
}

impl Publisher {
    /// With no outlet that wants updates, it does nothing until the end.
    pub fn start(recording: PathBuf, outlets: Vec<Outlet>, thresholds: Thresholds, acceptances: &[Acceptance]) -> Self {
        let publisher = Self { outlets: Arc::new(Mutex::new(outlets)), thresholds, acceptances: acceptances.to_vec() };
        if publisher.has_audience() {
            let publisher = publisher.clone();
            progress::in_background(move || publisher.keep_publishing(&recording));
        }
        publisher
    }

    fn outlets(&self) -> std::sync::MutexGuard<'_, Vec<Outlet>> {
        self.outlets.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn has_audience(&self) -> bool {
        self.outlets().iter().any(Outlet::wants_updates)
    }

    fn keep_publishing(&self, path: &Path) {
        while self.has_audience() {
            let began = cpu_seconds();
            if let Ok(recording) = memwhy_record::read(path).map(input::with_outlines) {
                let (report, gauges) = self.analyse(recording);
                self.outlets()
                    .iter_mut()
                    .filter(|it| it.wants_updates())
                    .for_each(|outlet| _ = outlet.tell(&report, &gauges));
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
            let (mut metrics, mut others): (Vec<_>, Vec<_>) =
                files.into_iter().partition(|it| matches!(it, Outlet::MetricsFile(_)));
            others.iter_mut().for_each(|outlet| _ = outlet.tell(&report, &gauges));
            // An alert on the time that is left would never clear.
            let gauges = Gauges { seconds_to_limit: Default::default(), ..gauges };
            metrics.iter_mut().for_each(|outlet| _ = outlet.tell(&report, &gauges));
        }
    }
}
