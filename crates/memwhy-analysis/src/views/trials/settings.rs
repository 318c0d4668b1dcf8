//! Which settings are worth a run. One that is on already never is.

use std::collections::BTreeMap;
use std::ffi::OsString;

use memwhy_record::{Device, Recording, cache};
use memwhy_report::units::MIB;
use memwhy_report::{Cause, EAGER_MODULE_LOADING, Remedy, Report, Row, RowKind, Severity};
use serde::Serialize;

use crate::rules::{cuda_cache, cuda_fragmentation, malloc_retention};

/// Settings for one part of the memory are rivals; those for different parts can be combined.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Target {
    Malloc,
    Kernels,
    Segments,
    Step,
}

impl Target {
    pub const ALL: [Self; 4] = [Self::Malloc, Self::Kernels, Self::Segments, Self::Step];
}

#[derive(Clone, Debug, Serialize)]
pub struct Setting {
    pub name: String,
    pub variables: BTreeMap<String, String>,
    /// Of a remedy: the keys of files, and the flags, that it changes.
    pub settings: Vec<memwhy_report::Setting>,
    #[serde(skip)]
    pub(super) target: Option<Target>,
}

/// What the command would run with.
#[derive(Default)]
pub struct Surroundings {
    pub variables: BTreeMap<String, String>,
    /// The paths of these libraries, where they are installed.
    pub jemalloc: Option<String>,
    pub tcmalloc: Option<String>,
}

const JEMALLOC_OPTIONS: &str = "background_thread:true,dirty_decay_ms:1000,muzzy_decay_ms:0";
/// What glibc starts with, for both of its thresholds.
const GLIBC_THRESHOLD: u64 = 128 << 10;

impl Setting {
    fn of(target: Target, variable: &str, value: impl ToString) -> Self {
        let value = value.to_string();
        Self {
            name: format!("{variable}={value}"),
            variables: [(variable.to_owned(), value)].into(),
            settings: Vec::new(),
            target: Some(target),
        }
    }

    /// `None` unless its main setting was found. One that goes with it, such as the accumulation, is changed if it was.
    fn of_remedy(remedy: &Remedy) -> Option<Self> {
        let main = remedy.setting.as_ref().filter(|it| it.is_found())?;
        let settings: Vec<_> =
            [main].into_iter().chain(&remedy.other_settings).filter(|it| it.is_found()).cloned().collect();
        let name = settings.iter().map(|it| format!("{}={}", it.key, it.value_text())).collect::<Vec<_>>().join(" ");
        Some(Self { name, variables: BTreeMap::new(), settings, target: Some(Target::Step) })
    }

    pub fn environment(&self) -> impl Iterator<Item = (OsString, OsString)> {
        self.variables.iter().map(|(name, value)| (name.into(), value.into()))
    }

    pub(super) fn together(settings: &[&Self]) -> Self {
        let variables = settings.iter().flat_map(|setting| setting.variables.clone()).collect();
        let settings = settings.iter().flat_map(|setting| setting.settings.clone()).collect();
        Self { name: "those that helped, together".to_owned(), variables, settings, target: None }
    }
}

impl Surroundings {
    fn get(&self, name: &str) -> &str {
        self.variables.get(name).map_or("", String::as_str)
    }

    /// glibc takes each parameter from a variable of its own or from `GLIBC_TUNABLES`.
    fn glibc(&self, variable: &str) -> Option<u64> {
        let tunable = format!("glibc.malloc.{}=", variable["MALLOC_".len()..].trim_end_matches('_').to_lowercase());
        let tuned = self.get("GLIBC_TUNABLES").split(':').find_map(|each| each.strip_prefix(&tunable));
        let value = tuned.unwrap_or(self.get(variable));
        value.strip_prefix("0x").map_or_else(|| value.parse(), |digits| u64::from_str_radix(digits, 16)).ok()
    }

    /// A variable's options with more added, in place of those with the same names. `None` if it has them all.
    fn with_options(&self, variable: &str, wanted: &str) -> Option<String> {
        let present = self.get(variable).replace(' ', "");
        let name = |option: &str| option.split(':').next().map(str::to_owned);
        let kept =
            present.split(',').filter(|own| !own.is_empty() && wanted.split(',').all(|new| name(new) != name(own)));
        let is_news = wanted.split(',').any(|new| present.split(',').all(|own| own != new));
        is_news.then(|| kept.chain([wanted]).collect::<Vec<_>>().join(","))
    }

    fn for_malloc(&self, allocator: &str) -> Vec<Setting> {
        let of = |variable: &str, value: &str| Setting::of(Target::Malloc, variable, value);
        let jemalloc = self.with_options("MALLOC_CONF", JEMALLOC_OPTIONS).map(|options| of("MALLOC_CONF", &options));
        let decommits =
            matches!(self.get("TCMALLOC_AGGRESSIVE_DECOMMIT").chars().next(), Some('t' | 'T' | 'y' | 'Y' | '1'));
        let tcmalloc = (!decommits).then(|| of("TCMALLOC_AGGRESSIVE_DECOMMIT", "true"));
        if !allocator.starts_with("libc.") && !allocator.starts_with("libc-") {
            let own =
                [("jemalloc", jemalloc), ("tcmalloc", tcmalloc)].into_iter().find(|own| allocator.contains(own.0));
            return own.and_then(|own| own.1).into_iter().collect();
        }
        let mut settings = Vec::new();
        // Blocks below the threshold stay in the heap, and each step down costs more page faults.
        let lower = [("MALLOC_MMAP_THRESHOLD_", 65_536), ("MALLOC_MMAP_THRESHOLD_", 16_384), ("MALLOC_ARENA_MAX", 2)];
        for (variable, value) in lower {
            if self.glibc(variable).is_none_or(|present| present > value) {
                settings.push(of(variable, &value.to_string()));
            }
        }
        if self.glibc("MALLOC_TRIM_THRESHOLD_").is_some_and(|present| present > GLIBC_THRESHOLD) {
            settings.push(of("MALLOC_TRIM_THRESHOLD_", &GLIBC_THRESHOLD.to_string()));
        }
        for (name, library, tuning) in [("jemalloc", &self.jemalloc, jemalloc), ("tcmalloc", &self.tcmalloc, tcmalloc)]
        {
            let Some(library) = library else { continue };
            let mut setting = of("LD_PRELOAD", format!("{library}:{}", self.get("LD_PRELOAD")).trim_end_matches(':'));
            setting.variables.extend(tuning.into_iter().flat_map(|tuning| tuning.variables));
            settings.push(Setting { name: name.to_owned(), ..setting });
        }
        settings
    }

    fn for_kernels(&self) -> Option<Setting> {
        (self.get("CUDA_MODULE_LOADING") != "LAZY").then(|| Setting::of(Target::Kernels, "CUDA_MODULE_LOADING", "LAZY"))
    }

    fn for_segments(&self) -> Option<Setting> {
        let [older, newer] = ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"];
        let variable = if self.get(older).is_empty() && !self.get(newer).is_empty() { newer } else { older };
        let options = self.with_options(variable, "expandable_segments:True")?;
        let setting =
            Setting { name: "expandable segments".to_owned(), ..Setting::of(Target::Segments, variable, &options) };
        (!options.contains("cudaMallocAsync")).then_some(setting)
    }
}

/// The first that is worth a run, if the heap that malloc keeps is one of the run's problems.
pub fn for_freed_heap(recording: &Recording, report: &Report, surroundings: &Surroundings) -> Option<Setting> {
    report.findings.iter().find(|it| *it.cause == malloc_retention::CAUSE && it.severity == Severity::Problem)?;
    suggest(recording, report, surroundings, false).into_iter().find(|it| it.target == Some(Target::Malloc))
}

/// With `everything`, also those that the findings give no reason for.
pub fn suggest(recording: &Recording, report: &Report, surroundings: &Surroundings, everything: bool) -> Vec<Setting> {
    let found = |cause: &Cause| report.findings.iter().any(|finding| finding.cause == cause);
    let ledgers = || report.processes.iter().flat_map(|process| &process.ledgers);
    let idles = |is_idle: fn(&Row) -> bool| {
        ledgers().any(|ledger| {
            let idle: i64 = ledger.rows.iter().filter(|row| is_idle(row)).map(|row| row.bytes).sum();
            idle >= (32 * MIB).max(ledger.total_bytes / 20) as i64
        })
    };
    let probes = recording.processes.iter().filter(|process| !process.looks.is_empty());
    let allocator = probes.filter_map(|process| process.probe.as_ref()).next_back().map(|probe| &probe.allocator);
    let uses_gpu = ledgers().any(|ledger| ledger.device != Device::HOST);
    let is_lazy = recording.processes.iter().flat_map(|process| &process.cuda).all(|cuda| cuda.loads_lazily);

    // The last look before the memory ran out may be too early to rule anything out.
    let ran_out = report.outcome.out_of_memory;
    let (any_on_host, any_on_gpu) = (
        everything || ran_out == Some(Device::HOST),
        everything || ran_out.is_some_and(|device| device != Device::HOST),
    );

    let mut settings = Vec::new();
    // From outside, free memory looks like any other.
    if any_on_host
        || allocator.is_none()
        || found(&malloc_retention::CAUSE)
        || idles(|row| row.kind == RowKind::AllocatorFree)
    {
        let preloaded = Some(surroundings.get("LD_PRELOAD")).filter(|libraries| libraries.contains("malloc"));
        settings = surroundings.for_malloc(allocator.map(String::as_str).or(preloaded).unwrap_or("libc.so"));
    }
    if !is_lazy && (everything || found(&EAGER_MODULE_LOADING)) {
        settings.extend(surroundings.for_kernels());
    }
    let is_stranded = |row: &Row| row.label.as_deref() == Some(cache::STRANDED);
    if uses_gpu && (any_on_gpu || found(&cuda_fragmentation::CAUSE) || found(&cuda_cache::CAUSE) || idles(is_stranded))
    {
        settings.extend(surroundings.for_segments());
    }
    // A variable that the command sets for itself, as with `env`, would override the trial's.
    let sets = |name: &String| recording.start.command.iter().any(|word| word.contains(&format!("{name}=")));
    settings.retain(|setting| !setting.variables.keys().any(sets));
    let remedies = report.findings.iter().flat_map(|finding| finding.remedies.iter().flatten());
    remedies
        .filter(|remedy| everything || remedy.fits != Some(false))
        .filter_map(Setting::of_remedy)
        .chain(settings)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(variables: &[(&str, &str)]) -> Surroundings {
        let variables = variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        Surroundings { variables, jemalloc: Some("/lib/libjemalloc.so.2".to_owned()), tcmalloc: None }
    }

    fn names(settings: Vec<Setting>) -> Vec<String> {
        settings.into_iter().map(|setting| setting.name).collect()
    }

    #[test]
    fn what_is_on_already_is_not_suggested() {
        let tuned = with(&[("MALLOC_ARENA_MAX", "1"), ("GLIBC_TUNABLES", "glibc.malloc.mmap_threshold=0x8000")]);
        assert_eq!(names(tuned.for_malloc("libc.so.6")), ["MALLOC_MMAP_THRESHOLD_=16384", "jemalloc"]);
        assert!(with(&[("MALLOC_CONF", JEMALLOC_OPTIONS)]).for_malloc("libjemalloc.so.2").is_empty());
        assert!(with(&[("CUDA_MODULE_LOADING", "LAZY")]).for_kernels().is_none());
        assert!(with(&[("PYTORCH_ALLOC_CONF", "expandable_segments: True")]).for_segments().is_none());
        assert!(with(&[("PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync")]).for_segments().is_none());
    }

    #[test]
    fn the_users_other_options_are_kept() {
        let own =
            with(&[("PYTORCH_ALLOC_CONF", "expandable_segments:False,max_split_size_mb:64"), ("LD_PRELOAD", "a.so")]);
        let variables = own.for_segments().unwrap().variables;
        assert_eq!(variables["PYTORCH_ALLOC_CONF"], "max_split_size_mb:64,expandable_segments:True");
        assert_eq!(own.for_malloc("libc.so.6").pop().unwrap().variables["LD_PRELOAD"], "/lib/libjemalloc.so.2:a.so");
    }
}
