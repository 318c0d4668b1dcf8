//! Keeps secrets out of recordings, which people attach to bug reports.

use std::ffi::OsString;

use memwhy_record::Variable;

const REMOVED: &str = "<removed>";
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

fn is_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["token", "key", "secret", "pass", "pwd", "credential", "auth"].iter().any(|word| name.contains(word))
}

pub fn variables(environment: impl Iterator<Item = (OsString, OsString)>) -> Vec<Variable> {
    let describe = |(name, value): (OsString, OsString)| {
        let (name, value) = (name.to_string_lossy().into_owned(), value.to_string_lossy());
        let matters = BEARS_ON_MEMORY.iter().any(|prefix| name.starts_with(prefix))
            || SWITCHES.contains(&value.to_ascii_lowercase().as_str());
        Variable { value: (matters && !is_secret(&name)).then(|| scrub(&value)), name }
    };
    let mut variables: Vec<Variable> = environment.map(describe).collect();
    variables.sort_by(|a, b| a.name.cmp(&b.name));
    variables
}

pub fn command(words: &[OsString]) -> Vec<String> {
    let mut after_secret_flag = false;
    let clean = |word: &OsString| {
        let word = word.to_string_lossy();
        let is_value = std::mem::replace(
            &mut after_secret_flag,
            word.starts_with('-') && !word.contains(['=', ' ']) && is_secret(&word),
        );
        if is_value { REMOVED.to_owned() } else { scrub(&word) }
    };
    words.iter().map(clean).collect()
}

/// One word may be a whole shell command, a piece of JSON or a URL. Nothing after a secret's name is kept.
fn scrub(text: &str) -> String {
    let names_end = text.match_indices(['=', ':', ' ', '\t', '\n']).map(|(at, _)| at);
    let secret_from = names_end.map(|at| at + 1).find(|&after| is_secret(&text[..after - 1]));
    let login_from = text.match_indices("://").map(|(at, _)| at + 3).find(|&after| text[after..].contains('@'));
    secret_from
        .into_iter()
        .chain(login_from)
        .min()
        .map_or_else(|| text.to_owned(), |cut| format!("{}{REMOVED}", &text[..cut]))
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
        ];
        let kept = command(&line.map(OsString::from)).join("|").replace(REMOVED, "_");
        assert_eq!(kept, r#"train.py|--lr|3|--hf-token|_|--api_key=_|db.password=_|x --token _|{"secret":_|s3://_"#);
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
