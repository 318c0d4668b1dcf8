//! The holders that are meant to grow: from `--accept`, and from `[tool.memwhy]` in the nearest pyproject.toml.

use anyhow::{Context, Result, anyhow};
use memwhy_analysis::Acceptance;
use serde::Deserialize;

#[derive(clap::Args)]
pub struct AcceptFlags {
    /// A holder that is meant to grow, up to SIZE if that is given; it is then a note. `*` and `?` are wildcards
    #[arg(long, value_name = "PATTERN[=SIZE]")]
    accept: Vec<Acceptance>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Project {
    tool: Tools,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tools {
    memwhy: Settings,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    accept: Vec<String>,
}

impl AcceptFlags {
    pub fn acceptances(&self) -> Result<Vec<Acceptance>> {
        let here = std::env::current_dir().unwrap_or_default();
        let file = here.ancestors().map(|folder| folder.join("pyproject.toml")).find(|file| file.is_file());
        let text = file.as_ref().and_then(|file| std::fs::read(file).ok()).unwrap_or_default();
        let text = String::from_utf8_lossy(&text);
        // A file that is broken for other tools' reasons must not keep a program from running.
        let Some(file) = file.filter(|_| text.contains("memwhy")) else { return Ok(self.accept.clone()) };
        let project: Project = toml::from_str(&text).map_err(|error| {
            let line = error.span().map_or(1, |span| 1 + text[..span.start].matches('\n').count());
            let example = r#"accept = ["results", "cache=2GiB"]"#;
            anyhow!("cannot use {}:{line}: {}; [tool.memwhy] takes {example}", file.display(), error.message())
        })?;
        let parse = |text: &String| text.parse().map_err(|error: String| anyhow!(error));
        let from_file: Result<Vec<Acceptance>> = project.tool.memwhy.accept.iter().map(parse).collect();
        Ok([self.accept.clone(), from_file.with_context(|| format!("cannot use {}", file.display()))?].concat())
    }
}
