//! A run's first process: it confines itself, and then becomes the command.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use memwhy_system::descriptors::is_for_writing;
use nix::sys::signal::SigSet;
use serde::{Deserialize, Serialize};

use crate::protocol::{Method, Request, receive};
use crate::scratch::Scratch;
use crate::{launchers, overlay, raw, redirect, self_check};

pub const NAME: &str = "run-entry";

#[derive(Serialize, Deserialize)]
pub enum Confinement {
    None,
    Overlay(overlay::Plan),
    Redirect,
}

pub fn main() -> Result<()> {
    let (request, confinement, root): (Request, Confinement, OsString) =
        receive(&mut std::io::stdin().lock()).context("the run was called off")?;
    let scratch = Scratch { root: root.into() };
    if request.method != Method::InPlace {
        disarm_inherited_files()?;
    }
    match confinement {
        Confinement::None => {}
        Confinement::Overlay(plan) => overlay::enter(&plan, &scratch)?,
        Confinement::Redirect => redirect::enter(&scratch)?,
    }
    if request.is_check {
        return self_check::change_sample(&scratch);
    }
    for (path, text) in &request.job.replaced {
        ensure!(request.method != Method::InPlace, "a file can be replaced only where writes are private");
        replace(path.as_ref(), text).with_context(|| format!("cannot change the runs' copy of {}", path.display()))?;
    }
    let (program, arguments) = request.job.words.split_first().context("there is no command")?;
    let mut command = Command::new(program);
    for (name, value) in request.job.variables {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    if request.method != Method::InPlace {
        command.envs(launchers::block(&scratch).context("cannot write in the scratch folder")?);
    }
    // The caller blocks the signals that it waits for.
    SigSet::empty().thread_set_mask()?;
    Err(command.args(arguments).stdin(Stdio::null()).exec()).context("cannot start the command")
}

/// The user may keep it read-only.
fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    fs::write(path, text).or_else(|_| {
        let permissions = fs::metadata(path)?.permissions();
        fs::remove_file(path).and_then(|()| fs::write(path, text)).and_then(|()| fs::set_permissions(path, permissions))
    })
}

/// A file or a folder that the shell has opened, as in `3>>job.log`, leads past any layer.
fn disarm_inherited_files() -> Result<()> {
    let paths: Vec<_> = fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.path()).collect();
    let null = File::options().read(true).write(true).open("/dev/null")?;
    for path in paths {
        let number = path.file_name().and_then(|name| name.to_str()?.parse().ok()).filter(|&number| number > 2);
        if let Some(number) = number.filter(|_| path.is_dir() || path.is_file() && is_for_writing(&path)) {
            raw::replace_descriptor(number, null.as_fd())?;
        }
    }
    Ok(())
}
