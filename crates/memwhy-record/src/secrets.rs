//! Keeps secrets out of recordings and reports, which people attach to bug reports.
//!
//! A value is a secret by the name that it is given under, or by its own shape. Removing too much costs little.

use std::borrow::Cow;

pub const REMOVED: &str = "<removed>";

/// A name with a word that ends in one of these is a secret's, whatever its value.
const SECRET_ENDINGS: [&str; 13] = [
    "token",
    "key",
    "secret",
    "password",
    "passwd",
    "pass",
    "pwd",
    "pw",
    "jwt",
    "auth",
    "cookie",
    "signature",
    "bearer",
];
/// These may be a count, as in `--max-tokens 512`.
const SECRET_UNLESS_NUMBER: [&str; 10] = [
    "tokens",
    "keys",
    "secrets",
    "passwords",
    "passphrase",
    "credential",
    "credentials",
    "authorization",
    "cookies",
    "sig",
];
/// How the keys of some services begin.
const KEY_PREFIXES: [&str; 14] = [
    "hf_",
    "sk-",
    "sk_",
    "ghp_",
    "gho_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "xox",
    "AKIA",
    "ASIA",
    "AIza",
    "eyJ",
    "pypi-",
];
const SHORTEST_KEY: usize = 20;
const SHORTEST_HEXADECIMAL_KEY: usize = 32;
/// Their paths name a bucket or a file. Any other's may be the secret itself, as a webhook's is.
const STORAGE_SCHEMES: [&str; 7] = ["file", "s3", "s3a", "gs", "hf", "hdfs", "az"];

/// In lower case, split at punctuation and where a capital follows a small letter.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (letter, before) in name.chars().zip([' '].into_iter().chain(name.chars())) {
        spaced.extend((letter.is_uppercase() && before.is_lowercase()).then_some(' '));
        spaced.push(if letter.is_alphabetic() { letter.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

/// Whether `value` is a secret for being given under `name`.
pub fn is_named_secret(name: &str, value: &str) -> bool {
    let is_number = value.parse::<f64>().is_ok();
    let is_secret = |word: &String| {
        SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending))
            || !is_number && SECRET_UNLESS_NUMBER.contains(&word.as_str())
    };
    // `-p` is a password as often as a port, and a user is often given with one.
    words(name).iter().any(is_secret)
        || name == "-p" && !is_number
        || (name == "-u" || name.to_ascii_lowercase().ends_with("user")) && value.contains(':')
}

fn is_in_key(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "_-+".contains(letter)
}

/// Whether a run of letters, digits and dashes looks drawn at random rather than written.
fn has_key_shape(run: &str) -> bool {
    let class = |letter: &u8| (letter.is_ascii_digit(), letter.is_ascii_uppercase());
    // Words in a name are longer than two letters, and a random text changes class at most of its letters.
    let is_jumbled = |piece: &str| {
        let changes = piece.as_bytes().windows(2).filter(|pair| class(&pair[0]) != class(&pair[1])).count();
        piece.len() >= SHORTEST_KEY && 5 * changes >= 2 * piece.len()
    };
    let is_hexadecimal = |text: &str| {
        text.len() >= SHORTEST_HEXADECIMAL_KEY
            && text.bytes().all(|letter| letter.is_ascii_hexdigit() || letter == b'-')
    };
    let has_prefix = KEY_PREFIXES.iter().any(|prefix| run.starts_with(prefix))
        && run.len() >= SHORTEST_KEY
        && run
            .split(['_', '-'])
            .any(|piece| piece.len() >= SHORTEST_KEY / 2 && !piece.bytes().all(|it| it.is_ascii_lowercase()));
    has_prefix || is_hexadecimal(run) || run.split(['_', '-']).any(|piece| is_jumbled(piece) || is_hexadecimal(piece))
}

/// Where the first run with a key's shape begins.
fn key_at(text: &str) -> Option<usize> {
    let run = text.split(|letter| !is_in_key(letter)).find(|run| run.len() >= SHORTEST_KEY && has_key_shape(run))?;
    text.find(run)
}

/// Where the first part of a URL begins that may be a login, a signature or a webhook's key.
fn private_part_of_url(text: &str) -> Option<usize> {
    text.match_indices("://").find_map(|(at, mark)| {
        let (start, scheme) =
            (at + mark.len(), text[..at].rsplit(|letter: char| !letter.is_ascii_alphanumeric()).next()?);
        let rest = text[start..].split_whitespace().next()?;
        let marks: &[char] = if STORAGE_SCHEMES.contains(&scheme) { &['?', '#'] } else { &['/', '?', '#'] };
        let after_mark = || rest.find(marks).map(|at| at + 1).filter(|&after| after < rest.len());
        Some(start + if rest.contains('@') { 0 } else { after_mark()? })
    })
}

/// Where the first value begins that follows a secret's name, as in `key=S`, `"key": "S"`, `--key S` or `Bearer S`.
fn named_value_at(text: &str) -> Option<usize> {
    let is_quote = |letter: char| "\"'".contains(letter);
    text.match_indices(['=', ':', ' ', '\t', '\n']).find_map(|(at, mark)| {
        let before = text[..at].trim_end().trim_end_matches(|letter| is_quote(letter) || letter == ']');
        let name = before.rsplit(|letter| !is_in_key(letter)).next()?;
        let value = text[at + 1..].trim_start().split([' ', ',', '}', '&', ')']).next()?.trim_matches(is_quote);
        let is_pair = !mark.trim().is_empty() || name.starts_with('-') || ["Bearer", "Basic", "Token"].contains(&name);
        (is_pair && !value.is_empty() && (name == "Basic" || is_named_secret(name, value))).then_some(at + 1)
    })
}

/// One text may be a whole shell command, a piece of JSON or a URL. Nothing is kept from its first secret on.
pub fn scrub(text: &str) -> Cow<'_, str> {
    let first = [named_value_at(text), private_part_of_url(text), key_at(text)].into_iter().flatten().min();
    first.map_or(text.into(), |cut| format!("{}{REMOVED}", &text[..cut]).into())
}

pub fn has_secret(text: &str) -> bool {
    matches!(scrub(text), Cow::Owned(_))
}

/// A line of Python. Only its strings and its comment can be secrets: `key=len` is none.
pub fn scrub_source(line: &str) -> String {
    let (mut kept, mut rest, mut last_string) = (String::new(), line, "");
    while let Some(at) = rest.find(['"', '\'', '#']) {
        let is_triple = ["\"\"\"", "'''"].iter().any(|quotes| rest[at..].starts_with(quotes));
        let (code, (quote, after)) = (&rest[..at], rest[at..].split_at(if is_triple { 3 } else { 1 }));
        let is_escaped = |end: usize| after[..end].bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1;
        let end = after.match_indices(quote).map(|(end, _)| end).find(|&end| quote != "#" && !is_escaped(end));
        let string = &after[..end.unwrap_or(after.len())];
        let before_string = code.trim_end_matches(['f', 'b', 'r']).trim_end();
        let name = match before_string.trim_start_matches([']', ' ']) {
            ":" | "=" | "," => last_string,
            _ if before_string.ends_with("==") || before_string.ends_with("!=") => "",
            // With its annotation, if it has one.
            _ => before_string.strip_suffix('=').and_then(|it| it.rsplit(['(', ',', '.', ';']).next()).unwrap_or(""),
        };
        let is_named = quote != "#" && !string.is_empty() && is_named_secret(name, string);
        let end = after.len().min(string.len() + quote.len());
        kept.extend([code, quote, &if is_named { REMOVED.into() } else { scrub(string) }, &after[string.len()..end]]);
        (rest, last_string) = (&after[end..], string);
    }
    kept + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_removed_by_its_name_or_by_its_shape() {
        let hexadecimal = "0123456789abcdef".repeat(2);
        let cases = [
            ("--api_key=S", "--api_key="),
            ("db.password=123456", "db.password="),
            ("x --hfToken S", "x --hfToken "),
            (r#"{"secret": "S"}"#, r#"{"secret":"#),
            ("Bearer S", "Bearer "),
            ("Authorization: Basic S", "Authorization:"),
            ("curl -u me:S", "curl -u "),
            ("postgres://me:S@db/prod", "postgres://"),
            ("https://a.example/c?sv=2020&x=S", "https://a.example/"),
            ("https://hooks.example/services/T0/S", "https://hooks.example/"),
            ("s3://bucket/data?X-Amz-Signature=S", "s3://bucket/data?"),
            ("hf_notarealkeyNOTAREALKEYnotarealkey", ""),
            ("id=aB3dE5fG7hJ9kL1mN3pQ5rS7", "id="),
            (&hexadecimal, ""),
        ];
        for (text, kept) in cases {
            assert_eq!(scrub(text), format!("{kept}{REMOVED}"));
        }
    }

    #[test]
    fn a_line_of_source_loses_its_secrets_and_nothing_else() {
        let lines = [
            (
                r#"kept.append(get("https://a.example/x?sig=S", api_key='S'))"#,
                r#"kept.append(get("https://a.example/_", api_key='_'))"#,
            ),
            (
                r#"post(headers={"Authorization": f"S {x}"})  # token: S"#,
                r#"post(headers={"Authorization": f"_"})  # token:_"#,
            ),
            (r#"os.environ["HF_TOKEN"] = "S"; x = 'it\'s'"#, r#"os.environ["HF_TOKEN"] = "_"; x = 'it\'s'"#),
            (
                r#"cache[key] = sorted(batch["tokens"], key=len)  # é"#,
                r#"cache[key] = sorted(batch["tokens"], key=len)  # é"#,
            ),
            (r#"password: str = "S"; f(token="""S""")"#, r#"password: str = "_"; f(token="""_""")"#),
            (r#"f(path.replace("\\", "/"), password="S")"#, r#"f(path.replace("\\", "/"), password="_")"#),
            (r#"if key == "loss": pass"#, r#"if key == "loss": pass"#),
            (r#"open("unclosed"#, r#"open("unclosed"#),
        ];
        for (line, kept) in lines {
            assert_eq!(scrub_source(line).replace(REMOVED, "_"), kept);
        }
    }

    #[test]
    fn what_only_sounds_like_one_is_kept() {
        let texts = [
            "--max-tokens 512",
            "max_new_tokens=64",
            "--tokenizer=bert-base-uncased",
            "--author me --passes 3 -p 8080",
            "s3://bucket/imagenet/train",
            "tcp://127.0.0.1:29500",
            "meta-llama/Llama-3.1-8B-Instruct",
            "DistilBertForSequenceClassification",
            "hf_hub_download_timeout_seconds",
            "runs/2026-01-05T10-30-00_resnet50_lr0.001_bs256",
            "expandable_segments:True,max_split_size_mb:128",
        ];
        assert_eq!(texts.into_iter().filter(|text| has_secret(text)).collect::<Vec<_>>(), [""; 0]);
    }
}
