//! Faults in an installation. One file for each cause: its page, how it is detected, and the commands that mend it.

mod builds;
mod driver_too_old;
mod duplicate_install;
mod eager_module_loading;
mod imports;
mod mismatched_build;
mod missing_library;
mod no_kernels;

use memwhy_report::{Cause, Evidence, Severity};
use serde::Serialize;

use self::imports::Imports;
use crate::Installation;
use crate::loader::Loader;

/// Those that only `doctor` finds.
pub static CAUSES: &[&Cause] =
    &[&mismatched_build::CAUSE, &missing_library::CAUSE, &duplicate_install::CAUSE, &driver_too_old::CAUSE];

#[derive(Serialize)]
pub struct Diagnosis {
    /// Problems first.
    pub findings: Vec<Fault>,
    pub python: String,
    pub python_version: String,
    /// As `torch.__version__` would give it.
    pub torch: Option<String>,
    /// What that was built for, in words.
    pub accelerator: Option<String>,
    pub nvidia_driver: Option<String>,
    pub packages: usize,
    /// The native modules whose libraries were looked for.
    pub native_modules: usize,
}

#[derive(Serialize)]
pub struct Fault {
    pub cause: &'static Cause,
    pub severity: Severity,
    pub package: String,
    /// The disk space that the fix gives back.
    pub bytes: Option<u64>,
    pub summary: String,
    pub evidence: Vec<Evidence>,
    pub why: String,
    /// What the commands do, and what else would serve.
    pub advice: String,
    /// For a shell, in order.
    pub commands: Vec<String>,
    /// The advice and the commands together.
    pub fix: String,
    #[serde(flatten)]
    of_a_run: OfARun,
}

/// The fields of a report's finding that have no meaning without a run.
#[derive(Default, Serialize)]
struct OfARun {
    pid: (),
    device: (),
    holder: (),
    allocated_at: (),
}

impl Fault {
    fn new(cause: &'static Cause, is_problem: bool, package: &str, summary: String) -> Self {
        Self {
            cause,
            severity: if is_problem { Severity::Problem } else { Severity::Note },
            package: package.to_owned(),
            bytes: None,
            summary,
            evidence: Vec::new(),
            why: String::new(),
            advice: String::new(),
            commands: Vec::new(),
            fix: String::new(),
            of_a_run: OfARun::default(),
        }
    }

    fn shown_by(mut self, label: &'static str, texts: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(texts.into_iter().map(|text| Evidence { label, text }));
        self
    }

    fn because(self, why: impl Into<String>) -> Self {
        Self { why: why.into(), ..self }
    }

    fn mended_by(self, advice: impl Into<String>, commands: Vec<String>) -> Self {
        let advice = advice.into();
        let fix = if commands.is_empty() { advice.clone() } else { format!("{advice} `{}`", commands.join(" && ")) };
        Self { advice, commands, fix, ..self }
    }
}

impl Diagnosis {
    pub fn has_problem(&self) -> bool {
        self.findings.iter().any(|fault| fault.severity == Severity::Problem)
    }
}

pub fn diagnose(installation: &Installation) -> Diagnosis {
    let loader = Loader::new(&installation.python.executable);
    let imports = Imports::try_all(installation, &loader);
    let driver = driver_too_old::installed_driver(&loader);
    let mut findings = duplicate_install::detect(installation, &loader, &imports);
    let mut mismatches = mismatched_build::detect(installation, &imports, driver.is_some());
    // A build for another accelerator lacks libraries too, but installing them would not mend it.
    let is_explained = |name: &str| mismatches.iter().any(|fault| fault.package == name && name != "torch");
    findings.extend(
        missing_library::detect(installation, &imports).into_iter().filter(|fault| !is_explained(&fault.package)),
    );
    if !duplicate_install::imports_the_spare(installation) {
        findings.append(&mut mismatches);
    }
    if let Some(torch) = &installation.torch {
        let cannot_run = driver.as_ref().and_then(|driver| {
            let cards = memwhy_system::cards::installed();
            driver_too_old::detect(installation, torch, driver, &cards)
                .or_else(|| no_kernels::detect(installation, torch, driver, &cards))
        });
        findings.extend(cannot_run.or_else(|| eager_module_loading::detect(installation, torch, driver.as_ref())));
    }
    findings.sort_by_key(|fault| fault.severity);
    let (major, minor) = installation.python.version;
    Diagnosis {
        findings,
        python: installation.python.executable.to_string_lossy().into_owned(),
        python_version: format!("{major}.{minor}"),
        torch: installation.torch.as_ref().map(|torch| torch.version.clone()),
        accelerator: installation.torch.as_ref().map(|torch| torch.accelerator.to_string()),
        nvidia_driver: driver.map(|driver| driver.version),
        packages: installation.packages.len(),
        native_modules: imports.packages.iter().map(|tried| tried.modules.len()).sum(),
    }
}
