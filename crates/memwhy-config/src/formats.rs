//! Lists the values of a text, each with its place in it.

use std::ops::Range;
use std::path::Path;

use anyhow::{Result, anyhow};
use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;
use saphyr_parser::{Event, Parser, ScalarStyle};
use toml::de::{DeTable, DeValue};

use crate::Entry;

#[derive(Clone, Copy)]
pub enum Format {
    Yaml,
    Json,
    Toml,
    /// The whole numbers that a script gives to flags and variables.
    Shell,
}

impl std::fmt::Display for Format {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(["YAML", "JSON", "TOML", "shell code"][*self as usize])
    }
}

impl Format {
    pub fn of(path: &Path) -> Option<Self> {
        Some(match path.extension()?.to_str()?.to_lowercase().as_str() {
            "yaml" | "yml" => Self::Yaml,
            "json" => Self::Json,
            "toml" => Self::Toml,
            "sh" => Self::Shell,
            _ => return None,
        })
    }

    /// YAML and TOML read a JSON string as JSON does.
    pub fn quoted(self, value: &str) -> Option<String> {
        serde_json::to_string(value).ok().filter(|_| !matches!(self, Self::Shell))
    }

    pub fn entries(self, text: &str) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        match self {
            Self::Yaml => return of_yaml(text),
            Self::Shell => return of_shell(text),
            Self::Json => {
                let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default())?;
                parsed.value.iter().for_each(|value| add_json(text, "", value, &mut entries));
            }
            Self::Toml => {
                let line = |span: Range<usize>| 1 + text.bytes().take(span.start).filter(|&it| it == b'\n').count();
                let table = DeTable::parse(text)
                    .map_err(|it| anyhow!("{} on line {}", it.message(), it.span().map_or(1, line)))?;
                add_toml(text, "", &DeValue::Table(table.into_inner()), 0..0, &mut entries);
            }
        }
        Ok(entries)
    }
}

fn below(key: &str, name: impl std::fmt::Display) -> String {
    if key.is_empty() { name.to_string() } else { format!("{key}.{name}") }
}

/// `string` is its value if it is in quotes.
fn entry(text: &str, key: &str, span: Range<usize>, string: Option<&str>) -> Entry {
    let value = string.unwrap_or(&text[span.clone()]).to_owned();
    Entry { key: key.to_owned(), line: 0, value, span, is_quoted: string.is_some() }
}

fn add_json(text: &str, key: &str, value: &Value, entries: &mut Vec<Entry>) {
    match value {
        Value::Object(object) => {
            object.properties.iter().for_each(|it| add_json(text, &below(key, it.name.as_str()), &it.value, entries));
        }
        Value::Array(array) => {
            (0..).zip(&array.elements).for_each(|(at, it)| add_json(text, &below(key, at), it, entries))
        }
        _ => entries.push(entry(text, key, value.start()..value.end(), value.as_string_lit().map(|it| &*it.value))),
    }
}

fn add_toml(text: &str, key: &str, value: &DeValue, span: Range<usize>, entries: &mut Vec<Entry>) {
    match value {
        DeValue::Table(table) => {
            table
                .iter()
                .for_each(|(name, it)| add_toml(text, &below(key, name.get_ref()), it.get_ref(), it.span(), entries));
        }
        DeValue::Array(array) => {
            (0..)
                .zip(array.iter())
                .for_each(|(at, it)| add_toml(text, &below(key, at), it.get_ref(), it.span(), entries));
        }
        _ => entries.push(entry(text, key, span, value.as_str())),
    }
}

/// A mapping or a sequence that is being read.
struct Open {
    key: String,
    is_mapping: bool,
    /// Of its nodes so far. A mapping's are a name and a value in turn.
    count: usize,
    name: String,
}

/// A node's span begins with its anchor and its tag, which must stay.
fn after_properties(text: &str, span: Range<usize>) -> Range<usize> {
    let mut rest = text.get(span.clone()).unwrap_or_default();
    while rest.starts_with(['&', '!']) {
        rest = rest.trim_start_matches(|letter: char| !letter.is_whitespace()).trim_start();
    }
    span.end - rest.len()..span.end
}

fn of_yaml(text: &str) -> Result<Vec<Entry>> {
    // The parser counts letters.
    let starts: Vec<usize> = text.char_indices().map(|(at, _)| at).collect();
    let offset = |letter: usize| starts.get(letter).copied().unwrap_or(text.len());
    let (mut entries, mut open) = (Vec::new(), Vec::<Open>::new());
    for event in Parser::new_from_str(text) {
        let (event, span) = event?;
        let span = after_properties(text, offset(span.start.index())..offset(span.end.index()));
        if matches!(event, Event::MappingEnd | Event::SequenceEnd) {
            open.pop();
        }
        if !matches!(event, Event::Scalar(..) | Event::Alias(_) | Event::MappingStart(..) | Event::SequenceStart(..)) {
            continue;
        }
        // `None` for a name.
        let key = open.last_mut().map_or(Some(String::new()), |parent| {
            parent.count += 1;
            match (parent.is_mapping, parent.count % 2, &event) {
                (false, ..) => return Some(below(&parent.key, parent.count - 1)),
                (true, 0, _) => return Some(below(&parent.key, &parent.name)),
                (.., Event::Scalar(name, ..)) => parent.name = name.to_string(),
                _ => parent.name = "?".to_owned(),
            }
            None
        });
        match (event, key) {
            (event @ (Event::MappingStart(..) | Event::SequenceStart(..)), key) => open.push(Open {
                key: key.unwrap_or_else(|| "?".to_owned()),
                is_mapping: matches!(event, Event::MappingStart(..)),
                count: 0,
                name: String::new(),
            }),
            (Event::Scalar(value, style, ..), Some(key)) if style != ScalarStyle::Plain => {
                entries.push(entry(text, &key, span, Some(&value)));
            }
            // A missing value has the span of its colon.
            (Event::Scalar(value, ..), Some(key)) if value.is_empty() && text[span.start..].starts_with(':') => {
                entries.push(entry(text, &key, span.start + 1..span.start + 1, None));
            }
            (_, Some(key)) => entries.push(entry(text, &key, span, None)),
            (_, None) => {}
        }
    }
    Ok(entries)
}

fn of_shell(text: &str) -> Result<Vec<Entry>> {
    let pattern = regex::bytes::Regex::new(
        r#"(?-u)#[^\n]*|(?:(--?[\w.-]+)[ \t]+|(-{0,2}[A-Za-z_][\w.-]*)=)["']?(\d+)(?:["'\s;]|$)"#,
    )?;
    let found = pattern.captures_iter(text.as_bytes());
    Ok(found
        .filter_map(|it| Some(entry(text, &text[it.get(1).or(it.get(2))?.range()], it.get(3)?.range(), None)))
        .collect())
}
