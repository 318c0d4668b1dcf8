//! Where a job's config files set what bears on memory.

use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub struct ConfigFile {
    #[prost(string, tag = "1")]
    pub file: String,
    #[prost(message, repeated, tag = "2")]
    pub keys: Vec<ConfigKey>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ConfigKey {
    /// With dots, or a flag with its dashes.
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(uint32, tag = "2")]
    pub line: u32,
    /// No other kind of value is recorded.
    #[prost(uint32, optional, tag = "3")]
    pub number: Option<u32>,
}

impl ConfigKey {
    /// Only such keys are recorded.
    pub fn may_bear_on_memory(key: &str) -> bool {
        const LONGEST: usize = 100;
        const WORDS: [&str; 9] = ["b", "bf16", "block", "bs", "bsz", "ctx", "len", "mbs", "optim"];
        const PARTS: [&str; 8] = ["accum", "batch", "checkpointing", "context", "length", "maxlen", "precision", "seq"];
        let last = key.rsplit('.').next().unwrap_or(key).to_lowercase();
        let is_name = key.len() <= LONGEST && key.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it));
        is_name && (last.split(['_', '-']).any(|it| WORDS.contains(&it)) || PARTS.iter().any(|it| last.contains(it)))
    }
}
