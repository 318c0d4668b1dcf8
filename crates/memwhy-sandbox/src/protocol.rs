//! What the caller, the guardian and the entry tell each other, as lines of JSON.
//!
//! Paths travel as `OsString`, since a `PathBuf` is serialized only if it is UTF-8.

use std::ffi::OsString;
use std::io::{BufRead, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Changes;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Method {
    /// Overlay mounts, for a user who may mount.
    Overlay,
    Redirect,
    /// Overlay mounts in a user namespace.
    RootlessOverlay,
    /// Nothing is private.
    InPlace,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Job {
    pub words: Vec<OsString>,
    /// On top of the caller's environment. `None` removes one.
    pub variables: Vec<(OsString, Option<OsString>)>,
    /// Files that have another text in this run, by their real paths.
    pub replaced: Vec<(OsString, String)>,
    /// Files in the shared folder. The two may be the same.
    pub stdout: OsString,
    pub stderr: OsString,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    pub method: Method,
    pub job: Job,
    /// Tells this run's layers from the others'.
    pub number: usize,
    /// Run the self-check in place of the job's command.
    pub is_check: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Started { pid: u32 },
    Ended { has_succeeded: bool, changes: Changes },
    Failed(String),
    DiskFull,
}

pub fn send(to: &mut impl Write, message: &impl Serialize) -> std::io::Result<()> {
    to.write_all(&[serde_json::to_vec(message)?, vec![b'\n']].concat())?;
    to.flush()
}

/// `None` once the other side has gone.
pub fn receive<T: DeserializeOwned>(from: &mut impl BufRead) -> Option<T> {
    serde_json::from_str(&from.lines().next()?.ok()?).ok()
}

/// For `#[serde(with)]`.
pub mod any_path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(deserializer).map(PathBuf::from)
    }
}
