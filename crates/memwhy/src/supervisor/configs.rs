//! Finds the keys that bear on memory in the config files that a job has read, so that a remedy can point to its line.

use std::collections::BTreeSet;
use std::path::Path;

use memwhy_config::{Config, Entry};
use memwhy_record::{Body, ConfigFile, ConfigKey};

const MOST_FILES: usize = 256;
const MOST_KEYS: usize = 64;

#[derive(Default)]
pub struct Configs(BTreeSet<String>);

impl Configs {
    /// Takes the names out of the record, since most of them may be a dataset's.
    pub fn take_from(&mut self, body: &mut Body) {
        match body {
            Body::Software(software) => self.0.extend(std::mem::take(&mut software.opened_configs)),
            Body::RunStart(start) => {
                let scripts = start.command.iter().filter(|word| word.ends_with(".sh"));
                let paths = scripts
                    .filter_map(|script| std::path::absolute(Path::new(&start.working_folder).join(script)).ok());
                self.0.extend(paths.map(|path| path.to_string_lossy().into_owned()));
            }
            _ => {}
        }
    }

    pub fn read(self) -> impl Iterator<Item = ConfigFile> {
        let read = |file: String| {
            let wanted = Config::read(file.as_ref())
                .ok()?
                .entries
                .into_iter()
                .filter(|it| ConfigKey::may_bear_on_memory(&it.key));
            let key = |Entry { key, line, value, .. }| ConfigKey { key, line, number: value.parse().ok() };
            let keys: Vec<ConfigKey> = wanted.map(key).take(MOST_KEYS).collect();
            (!keys.is_empty()).then_some(ConfigFile { file, keys })
        };
        self.0.into_iter().take(MOST_FILES).filter_map(read)
    }
}
