//! Where a Python looks for packages.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Run with `-S`, it does the work of `site` but for the parts that run installed code.
const QUESTION: &str = include_str!("search_path.py");
const ANSWER_BEGINS: &[u8] = b"memwhy";

#[derive(Debug, thiserror::Error)]
#[error("{} did not answer as a Python 3 would ({reason}); give --python an interpreter that starts", path.display())]
pub struct NotAPython {
    path: PathBuf,
    reason: String,
}

pub struct Interpreter {
    /// With links left alone: a virtual environment's Python knows itself by its path.
    pub executable: PathBuf,
    pub version: (u32, u32),
    /// This and the other folders have their links resolved.
    pub prefix: PathBuf,
    /// Differs from `prefix` in a virtual environment.
    pub base_prefix: PathBuf,
    pub user_site: PathBuf,
    /// Where installers put packages.
    pub sites: Vec<PathBuf>,
    /// The folders of `sys.path`, without the working one.
    pub path: Vec<PathBuf>,
}

impl Interpreter {
    pub fn ask(python: &Path) -> Result<Self, NotAPython> {
        let failure = |reason: String| NotAPython { path: python.to_owned(), reason };
        let output = Command::new(python)
            .args(["-S", "-B", "-c", QUESTION])
            .stdin(Stdio::null())
            .output()
            .map_err(|error| failure(error.to_string()))?;
        Self::parse(&output.stdout).ok_or_else(|| {
            let complaint = String::from_utf8_lossy(&output.stderr);
            let last_line = complaint.lines().rfind(|line| !line.trim().is_empty());
            failure(last_line.unwrap_or("it gave no search path").chars().take(200).collect())
        })
    }

    fn parse(answer: &[u8]) -> Option<Self> {
        // A wrapper script may print something first.
        let mut fields = answer.split(|&byte| byte == 0).skip_while(|&field| field != ANSWER_BEGINS).skip(1);
        let mut number = || str::from_utf8(fields.next()?).ok()?.parse().ok();
        let (version, site_count) = ((number()?, number()?), number()?);
        let mut paths = fields.map(|field| PathBuf::from(OsStr::from_bytes(field)));
        Some(Self {
            version,
            executable: paths.next()?,
            prefix: paths.next()?,
            base_prefix: paths.next()?,
            user_site: paths.next()?,
            sites: paths.by_ref().take(site_count as usize).collect(),
            path: paths.collect(),
        })
    }

    /// Whether all that is under the prefix belongs to this installation.
    pub fn is_environment(&self) -> bool {
        self.prefix != self.base_prefix || self.prefix.join("conda-meta").is_dir()
    }

    /// The module's name, if this Python could import a file of this name as native code.
    pub fn native_module<'a>(&self, file_name: &'a str) -> Option<&'a str> {
        let (module, ending) = file_name.split_once('.')?;
        let tag = format!("cpython-{}{}", self.version.0, self.version.1);
        let is_tagged = ending.strip_prefix(&tag).is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()));
        let imports =
            is_tagged && ending.ends_with(".so") || ending == "abi3.so" || ending == "so" && !module.starts_with("lib");
        (imports && !module.contains('-')).then_some(module)
    }
}
