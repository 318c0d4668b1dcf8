//! The config files that the interpreter has opened for reading.

use std::ffi::{CStr, c_int};

use super::{harmlessly, with_tracker};

/// Configs come first, and a dataset may have a JSON file for each item.
const MOST_FILES: usize = 128;

pub struct Opened {
    paths: Vec<String>,
    recorded: usize,
}

impl Opened {
    pub const fn new() -> Self {
        Self { paths: Vec::new(), recorded: 0 }
    }

    pub fn take_news(&mut self) -> Vec<String> {
        self.paths[std::mem::replace(&mut self.recorded, self.paths.len())..].to_vec()
    }
}

pub fn note_opened(path: &CStr, flags: c_int) {
    let is_config = [".yaml", ".yml", ".json", ".toml"].iter().any(|end| path.to_bytes().ends_with(end.as_bytes()));
    if is_config
        && flags & libc::O_ACCMODE == libc::O_RDONLY
        && with_tracker(|it| it.mailbox.opened.paths.len() < MOST_FILES) == Some(true)
    {
        let whole =
            harmlessly(|| std::path::absolute(path.to_str().ok()?).ok()?.into_os_string().into_string().ok()).flatten();
        let own = whole.filter(|path| !path.contains("-packages/") && !path.contains("/.cache/"));
        with_tracker(|tracker| {
            let new = own.filter(|path| !tracker.mailbox.opened.paths.contains(path));
            tracker.mailbox.opened.paths.extend(new);
        });
    }
}
