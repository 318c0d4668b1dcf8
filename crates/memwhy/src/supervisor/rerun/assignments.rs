//! `--set FILE:KEY=VALUE`: the text that a config file has in the runs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use memwhy_config::Config;

#[derive(Clone)]
pub struct Assignment {
    pub file: PathBuf,
    pub key: String,
    pub value: String,
}

impl std::str::FromStr for Assignment {
    type Err = &'static str;

    /// A file's name may have either sign in it, and so may a value.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let split = |at: usize| {
            let (key, value) = text[at + 1..].split_once('=').filter(|(key, _)| !key.is_empty())?;
            Some(Self { file: text[..at].into(), key: key.to_owned(), value: value.to_owned() })
        };
        let mut ways = text.match_indices(':').filter_map(|(at, _)| split(at));
        let found = ways.clone().find(|it| it.file.is_file()).or_else(|| ways.next());
        found.ok_or("expected FILE:KEY=VALUE, as in config.yaml:data.batch_size=8")
    }
}

/// By the files' real paths. A later assignment overrides an earlier one.
pub fn changed_files<'a>(assignments: impl IntoIterator<Item = &'a Assignment>) -> Result<BTreeMap<PathBuf, String>> {
    let mut configs: BTreeMap<PathBuf, Config> = BTreeMap::new();
    for Assignment { file, key, value } in assignments {
        let path = file.canonicalize().unwrap_or_else(|_| file.clone());
        let config = configs.remove(&path).map_or_else(|| Config::read(file), Ok)?;
        configs.insert(path, config.with(key, value)?);
    }
    Ok(configs.into_iter().map(|(path, config)| (path, config.into_text())).collect())
}
