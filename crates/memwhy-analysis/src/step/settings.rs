//! Finds where the user sets what a remedy changes: in a flag of the command, or on a line of a file that the job read.

use memwhy_record::Recording;
use memwhy_report::{Setting, from_folder};
use serde_json::Value;

use super::changes::Change;
use super::estimate::Step;
use super::setup::{Checkpointing, Framework};

/// A size that a flag or a key may set.
pub struct Dimension {
    pub name: &'static str,
    /// A key is for it if one of the words in its name is, or begins with, one of these, and none with one of `not`.
    stems: &'static [&'static str],
    not: &'static [&'static str],
}

/// Words that make a key a count of batches, as in `--accumulate-grad-batches` and `--log-every-n-batch`.
const COUNTING: &[&str] = &["accum", "batches", "every", "interval", "num", "steps"];
pub const BATCH: Dimension =
    Dimension { name: "batch", stems: &["b", "batch", "bs", "bsz", "mbs", "microbatch"], not: COUNTING };
pub const LENGTH: Dimension = Dimension {
    name: "length",
    stems: &["block", "context", "ctx", "len", "length", "maxlen", "seq", "tokens"],
    not: COUNTING,
};
const ACCUMULATION: Dimension = Dimension { name: "accumulation", stems: &["accum"], not: &["eval"] };

impl Dimension {
    fn is_set_by(&self, key: &str) -> bool {
        const SHORTEST_PREFIX: usize = 3;
        let key = key.to_lowercase();
        let has = |stems: &[&str]| {
            let is = |word: &str, stem: &str| word == stem || stem.len() >= SHORTEST_PREFIX && word.starts_with(stem);
            key.split(|it: char| !it.is_alphanumeric()).any(|word| stems.iter().any(|stem| is(word, stem)))
        };
        has(self.stems) && !has(self.not)
    }

    /// The one place that is named for it and has its present `size`. A flag overrides a file.
    pub fn find(&self, places: &Places, size: u64, trains: bool) -> Option<Setting> {
        let others: &[&str] = if trains { &["eval", "test", "val"] } else { &["train"] };
        places.only(
            |it| it.value == size && self.is_set_by(&it.key),
            |it| !others.iter().any(|other| it.key.to_lowercase().contains(other)),
        )
    }
}

/// All that the command, its shell scripts and its config files set, in the order in which they override each other.
pub struct Places([Vec<Setting>; 3]);

impl Places {
    pub fn of(recording: &Recording) -> Self {
        let in_files = |are_scripts: bool| {
            let configs = recording.configs.iter().filter(|config| config.file.ends_with(".sh") == are_scripts);
            let keys = configs.flat_map(|config| config.keys.iter().map(|key| (config.file.clone(), key)));
            keys.map(|(file, it)| Setting { file: Some(file), line: Some(it.line), ..unplaced(&it.key, it.number) })
                .collect()
        };
        Self([in_command(&recording.start.command), in_files(true), in_files(false)])
    }

    fn only(&self, is_it: impl Fn(&Setting) -> bool, is_likelier: impl Fn(&Setting) -> bool) -> Option<Setting> {
        let mut found: Vec<&Setting> =
            self.0.iter().map(|all| all.iter().filter(|it| is_it(it)).collect::<Vec<_>>()).find(|it| !it.is_empty())?;
        if found.len() > 1 {
            found.retain(|it| is_likelier(it));
        }
        if let [only] = found[..] { Some(only.clone()) } else { None }
    }

    /// A framework's own argument has its name wherever it is set.
    fn named(&self, name: &str, value: impl Into<Value>) -> Setting {
        let found = self.only(
            |it| it.key.replace('-', "_").rsplit('.').next().is_some_and(|it| it.trim_start_matches('_') == name),
            |_| true,
        );
        Setting { value: value.into(), ..found.unwrap_or_else(|| unplaced(name, Value::Null)) }
    }
}

fn unplaced(key: &str, value: impl Into<Value>) -> Setting {
    Setting { key: key.to_owned(), value: value.into(), file: None, line: None, word: None }
}

fn in_command(command: &[String]) -> Vec<Setting> {
    let at = |(index, word): (usize, &String)| {
        let flag =
            command[..index].last().filter(|it| it.starts_with('-') && !it.contains('=') && !word.starts_with('-'));
        let (key, value) = word.rsplit_once('=').or(flag.map(|flag| (flag.as_str(), word.as_str())))?;
        Some(Setting { word: Some(index), ..unplaced(key, value.parse::<u64>().ok()) })
    };
    command.iter().enumerate().filter_map(at).collect()
}

impl Step<'_> {
    /// The main one first. `None` if the change is no matter of settings.
    pub(super) fn settings_for(&self, change: Change, batch: u64) -> Option<Vec<Setting>> {
        let (setup, places) = (&self.setup, &self.places);
        let may_use_bfloat16 = self.has_bfloat16 != Some(false);
        Some(match (change, setup.framework) {
            (Change::SmallerBatch, _) => return self.settings_for_batch(batch),
            (Change::Checkpointing, Framework::Trainer)
                if setup.checkpointing == Checkpointing::Off && setup.checkpointing_library.is_some() =>
            {
                vec![places.named("gradient_checkpointing", true)]
            }
            (Change::FusedUpdate, Framework::Trainer) => vec![places.named("optim", "adamw_torch_fused")],
            (Change::SmallerOptimizer, Framework::Trainer) => vec![places.named("optim", "adafactor")],
            (Change::Autocast, Framework::Trainer) if may_use_bfloat16 => vec![places.named("bf16", true)],
            (Change::Autocast, Framework::Lightning) if may_use_bfloat16 => {
                vec![places.named("precision", "bf16-mixed")]
            }
            (Change::HalfWeights, Framework::Lightning) if may_use_bfloat16 => {
                vec![places.named("precision", "bf16-true")]
            }
            _ => return None,
        })
    }

    fn settings_for_batch(&self, batch: u64) -> Option<Vec<Setting>> {
        let (setup, present) = (&self.setup, self.setup.batch?);
        let (name, accumulation) = match (setup.framework, setup.trains) {
            (Framework::Trainer, true) => ("per_device_train_batch_size", Some("gradient_accumulation_steps")),
            (Framework::Trainer, false) => ("per_device_eval_batch_size", None),
            (Framework::Lightning, true) => ("batch_size", Some("accumulate_grad_batches")),
            _ => ("batch_size", None),
        };
        let size = BATCH.find(&self.places, present, setup.trains).unwrap_or_else(|| unplaced(name, Value::Null));
        let steps = accumulation.map(|name| {
            let found = ACCUMULATION.find(&self.places, setup.accumulation, true);
            let value = present.div_ceil(batch).saturating_mul(setup.accumulation).into();
            Setting { value, ..found.unwrap_or_else(|| unplaced(name, Value::Null)) }
        });
        Some([Setting { value: batch.into(), ..size }].into_iter().chain(steps).collect())
    }
}

/// A sentence, or nothing if none of them was found.
pub fn whereabouts(settings: &[Setting], working_folder: &str) -> String {
    let place = |setting: &Setting| {
        let in_file = setting.file.as_ref().zip(setting.line);
        let in_file =
            in_file.map(|(file, line)| format!("`{}` at {}:{line}", setting.key, from_folder(file, working_folder)));
        in_file.or(setting.word.map(|_| format!("`{}` in the command", setting.key)))
    };
    let places: Vec<String> = settings.iter().filter_map(place).collect();
    if places.is_empty() { String::new() } else { format!(" That is {}.", memwhy_report::units::list(places)) }
}
