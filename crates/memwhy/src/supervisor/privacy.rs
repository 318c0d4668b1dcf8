//! What is recorded of the command line and the environment.

use std::borrow::Cow;
use std::ffi::OsString;

use memwhy_record::Variable;
use memwhy_record::secrets::{REMOVED, is_named_secret, scrub};

const BEARS_ON_MEMORY: [&str; 17] = [
    "CUDA_",
    "CUBLAS",
    "CUDNN_",
    "NCCL_",
    "PYTORCH_",
    "TORCH_",
    "MALLOC_",
    "GLIBC_TUNABLES",
    "TCMALLOC_",
    "MIMALLOC_",
    "LD_",
    "OMP_",
    "MKL_",
    "KMP_",
    "OPENBLAS_",
    "ONEDNN_",
    "PYTHONMALLOC",
];
const SWITCHES: [&str; 8] = ["0", "1", "true", "false", "on", "off", "yes", "no"];

pub fn variables(environment: impl Iterator<Item = (OsString, OsString)>) -> Vec<Variable> {
    let describe = |(name, value): (OsString, OsString)| {
        let (name, value) = (name.to_string_lossy().into_owned(), value.to_string_lossy());
        let matters = BEARS_ON_MEMORY.iter().any(|prefix| name.starts_with(prefix))
            || SWITCHES.contains(&value.to_ascii_lowercase().as_str());
        Variable { value: (matters && !is_named_secret(&name, &value)).then(|| scrub(&value).into_owned()), name }
    };
    let mut variables: Vec<Variable> = environment.map(describe).collect();
    variables.sort_by(|a, b| a.name.cmp(&b.name));
    variables
}

pub fn command(words: &[OsString]) -> Vec<String> {
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    let clean = |(index, word): (usize, &Cow<str>)| {
        let flag = index.checked_sub(1).map(|before| &words[before]);
        let flag = flag.filter(|flag| flag.starts_with('-') && !flag.contains(['=', ' ']) && !word.starts_with("--"));
        if flag.is_some_and(|flag| is_named_secret(flag, word)) { REMOVED.to_owned() } else { scrub(word).into_owned() }
    };
    words.iter().enumerate().map(clean).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_removed_however_it_is_passed() {
        let line = [
            "train.py",
            "--lr",
            "3",
            "--hf-token",
            "S",
            "--api_key=S",
            "db.password=S",
            "x --token S",
            r#"{"secret": "S"}"#,
            "s3://me:S@host",
            "--max-tokens",
            "512",
            "-p",
            "S",
        ];
        let kept = command(&line.map(OsString::from)).join("|").replace(REMOVED, "_");
        assert_eq!(
            kept,
            r#"train.py|--lr|3|--hf-token|_|--api_key=_|db.password=_|x --token _|{"secret":_|s3://_|--max-tokens|512|-p|_"#
        );
    }

    #[test]
    fn only_switches_and_memory_settings_keep_their_values() {
        let environment = [
            ("CUDA_API_KEY", "S"),
            ("HOME", "/home/me"),
            ("MALLOC_ARENA_MAX", "2"),
            ("TRACE", "On"),
            ("USE_TOKEN", "1"),
        ];
        let kept: Vec<_> = variables(environment.into_iter().map(|(name, value)| (name.into(), value.into())))
            .into_iter()
            .map(|each| each.value)
            .collect();
        assert_eq!(kept, [None, None, Some("2".to_owned()), Some("On".to_owned()), None]);
    }
}
