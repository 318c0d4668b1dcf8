//! Finds and changes one value of a config file. Each format's own parser says where the value is, and the rest of the text stays.

mod formats;

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use self::formats::Format;

const LARGEST_FILE: u64 = 4 << 20;
const BYTE_ORDER_MARK: char = '\u{feff}';
const MOST_SUGGESTED: usize = 3;

/// A value that is no list and no table.
#[derive(Debug)]
pub struct Entry {
    /// The keys and indices that lead to it, with dots between them.
    pub key: String,
    pub line: u32,
    /// As it is written, without quotes.
    pub value: String,
    span: Range<usize>,
    is_quoted: bool,
}

pub struct Config {
    name: String,
    format: Format,
    has_mark: bool,
    text: String,
    pub entries: Vec<Entry>,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let (name, mut text) = (path.display().to_string(), String::new());
        // A pipe must not be waited for.
        ensure!(path.is_file(), "there is no file named {name}");
        let format =
            Format::of(path).ok_or_else(|| anyhow!("{name} does not end in .yaml, .yml, .json, .toml or .sh"))?;
        let read = std::fs::File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_string(&mut text));
        ensure!(
            read.with_context(|| format!("cannot read {name} as UTF-8"))? as u64 <= LARGEST_FILE,
            "{name} is over 4 MiB"
        );
        Self::parse(name, format, &text)
    }

    fn parse(name: String, format: Format, whole: &str) -> Result<Self> {
        let text = whole.strip_prefix(BYTE_ORDER_MARK).unwrap_or(whole);
        let mut entries = format.entries(text).with_context(|| format!("{name} is not valid {format}"))?;
        let line_ends: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
        entries.iter_mut().for_each(|it| it.line = 1 + line_ends.partition_point(|&end| end < it.span.start) as u32);
        Ok(Self { name, format, has_mark: text.len() < whole.len(), text: text.to_owned(), entries })
    }

    pub fn find(&self, key: &str) -> Result<&Entry> {
        let (name, found) = (&self.name, self.entries.iter().filter(|entry| entry.key == key).collect::<Vec<_>>());
        let listed = |is_so: &dyn Fn(&Entry) -> bool| {
            let entries = self.entries.iter().filter(|entry| is_so(entry)).take(MOST_SUGGESTED);
            entries.map(|entry| format!("`{}` (line {})", entry.key, entry.line)).collect::<Vec<_>>().join(", ")
        };
        let last = |key: &str| key.rsplit('.').next().unwrap_or(key).to_lowercase();
        let within = listed(&|entry| entry.key.strip_prefix(key).is_some_and(|rest| rest.starts_with('.')));
        let alike = listed(&|entry| last(&entry.key).contains(&last(key)));
        match found[..] {
            [only] => Ok(only),
            [] if !within.is_empty() => bail!("`{key}` in {name} has several values; name one, such as {within}"),
            [] if !alike.is_empty() => bail!("{name} has no key `{key}`; it has {alike}"),
            [] => bail!("{name} has no key `{key}`; add it there, since only a key that is in the file can be set"),
            _ => bail!("`{key}` is ambiguous in {name}, which has {}; keep one", listed(&|entry| entry.key == key)),
        }
    }

    /// A string stays a string, whatever `value` looks like.
    pub fn with(self, key: &str, value: &str) -> Result<Self> {
        let entry = self.find(key)?;
        let with_text = |written: &str| {
            // `key:` with no value has no space after it either.
            let gap = if entry.span.is_empty() && matches!(self.format, Format::Yaml) { " " } else { "" };
            let text = [&self.text[..entry.span.start], gap, written, &self.text[entry.span.end..]].concat();
            let changed = Self::parse(self.name.clone(), self.format, &text).ok()?;
            let is_it =
                changed.entries.len() == self.entries.len() && changed.find(key).is_ok_and(|it| it.value == value);
            is_it.then_some(Self { has_mark: self.has_mark, ..changed })
        };
        let bare = Some(value).filter(|_| !entry.is_quoted).and_then(with_text);
        let changed = bare.or_else(|| with_text(&self.format.quoted(value)?));
        changed
            .ok_or_else(|| anyhow!("`{key}` in {} (line {}) cannot be given the value {value}", self.name, entry.line))
    }

    pub fn into_text(self) -> String {
        self.has_mark.then_some(BYTE_ORDER_MARK).into_iter().chain(self.text.chars()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(format: Format, text: &str, key: &str, value: &str) -> Result<String, String> {
        let changed = Config::parse("c".to_owned(), format, text).and_then(|config| config.with(key, value));
        changed.map(Config::into_text).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn only_the_value_changes() {
        for (format, text) in [
            (Format::Yaml, "# größe 16\r\ndata:\r\n  batch: @  # 16\r\n  name: é\r\n"),
            (Format::Yaml, "\u{feff}---\nname: 'ü'\ndata: {lr: 1, batch: @}\n"),
            (Format::Yaml, "data:\n  batch: &size @\nother: *size\nlast: ${data.batch}"),
            (Format::Yaml, "\"data\":\n  batch: !!int @\n? [a]\n: 1\n"),
            (Format::Yaml, "data.batch:\n  @\n"),
            (Format::Json, "{\"é\": [16], // 16\n \"data\": {\"batch\": @,},}"),
            (Format::Toml, "name = 'é'\n[data]\nbatch = @ # 16\n"),
            (Format::Toml, "data = { batch = @ }"),
            (Format::Shell, "# data.batch=16\npython train.py \\\n  data.batch=@ --lr 1\n"),
        ] {
            assert_eq!(set(format, &text.replace('@', "16"), "data.batch", "4"), Ok(text.replace('@', "4")));
        }
        assert_eq!(set(Format::Yaml, "sizes:\n- 1\n- 2\n", "sizes.1", "4").as_deref(), Ok("sizes:\n- 1\n- 4\n"));
        assert_eq!(set(Format::Yaml, "a: &n 1\nb: *n\n", "b", "4").as_deref(), Ok("a: &n 1\nb: 4\n"));
        assert_eq!(set(Format::Yaml, "a:\nb: 1\n", "a", "4").as_deref(), Ok("a: 4\nb: 1\n"));
        assert_eq!(set(Format::Shell, "train --batch 16\n", "--batch", "4").as_deref(), Ok("train --batch 4\n"));
    }

    #[test]
    fn text_stays_text() {
        assert_eq!(set(Format::Yaml, "a: '16'", "a", "4").as_deref(), Ok("a: \"4\""));
        assert_eq!(set(Format::Yaml, "a: x", "a", "1\nb: 2 # c").as_deref(), Ok("a: \"1\\nb: 2 # c\""));
        assert_eq!(set(Format::Json, "{\"a\": null}", "a", "sgd").as_deref(), Ok("{\"a\": \"sgd\"}"));
        assert_eq!(set(Format::Toml, "a = 1", "a", "sgd").as_deref(), Ok("a = \"sgd\""));
        assert!(set(Format::Shell, "BATCH=1", "BATCH", "4; rm x").is_err());
    }

    #[test]
    fn a_key_that_is_missing_or_ambiguous_is_named() {
        for (text, key, words) in [
            ("data:\n  batch_size: 1", "batch", "c has no key `batch`; it has `data.batch_size` (line 2)"),
            ("data:\n  batch: 1", "data", "name one, such as `data.batch`"),
            ("a.b: 1\na:\n  b: 2", "a.b", "`a.b` is ambiguous in c, which has `a.b` (line 1), `a.b` (line 3)"),
            ("a: 1\n---\na: 2", "a", "ambiguous"),
            ("a: 1", "b", "c has no key `b`"),
            ("a: [1", "a", "c is not valid YAML"),
        ] {
            let error = set(Format::Yaml, text, key, "4").unwrap_err();
            assert!(error.contains(words), "{error}");
        }
    }
}
