//! `MEMWHY_DIR`: the first Python of a job on a node starts a supervisor, and the others join it.
//!
//! A job's invitation is a file in the folder, with the probe's settings. Joining and closing both take the job's lock, so a
//! process is either in the recording before it ends, or starts the next.

mod pruning;

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use memwhy_record::{Origin, Owner, RunStart};
use memwhy_system::process;

pub use self::pruning::recordings_in;
use super::watch::{self, Watch};
use super::{Destination, Walking, host_name, injection, title_of};

const DEFAULT_LIMIT: u64 = 1 << 30;
/// How soon a new member, or the end of the last, is noticed.
const POLL: Duration = Duration::from_millis(100);
/// The first of these that is set tells processes of one job. Children inherit the first.
const JOB_VARIABLES: [&str; 3] = ["MEMWHY_JOB", "SLURM_JOB_ID", "RAY_RAYLET_PID"];

pub struct Job {
    folder: PathBuf,
    name: OsString,
    limit: u64,
    walking: Walking,
    invitation: PathBuf,
}

fn variable<T>(name: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
    let value = std::env::var(name).ok().filter(|value| !value.is_empty());
    value.map(|value| parse(&value).ok_or_else(|| anyhow!("{name} should be {expected}"))).transpose()
}

impl Job {
    /// From this process's environment, which is that of the Python with this id.
    pub fn of(pid: u32) -> Result<Self> {
        let folder =
            std::path::absolute(std::env::var_os("MEMWHY_DIR").unwrap_or_default()).context("MEMWHY_DIR is empty")?;
        let given = JOB_VARIABLES.into_iter().filter_map(std::env::var_os).find(|name| !name.is_empty());
        let name = given
            .unwrap_or_else(|| format!("{pid}-{:x}", memwhy_record::Clock::starting_now().origin.to_bits()).into());
        // The folder may be shared by nodes, containers and users, which cannot share a supervisor.
        let key = format!("{} {} {}", Owner::id_space(), rustix::process::geteuid().as_raw(), name.display());
        let seconds =
            |name| variable(name, "a number of seconds", |text| text.parse().ok().filter(|it: &f64| *it >= 0.0));
        Ok(Self {
            invitation: folder.join(format!(".job-{:08x}", memwhy_source::checksum(key.as_bytes()))),
            limit: variable("MEMWHY_DIR_LIMIT", "a size, such as 5GiB", |text| parse_size::parse_size(text).ok())?
                .unwrap_or(DEFAULT_LIMIT),
            walking: Walking { every: seconds("MEMWHY_WALK_EVERY")?, max_pause: seconds("MEMWHY_MAX_PAUSE")? },
            folder,
            name,
        })
    }

    /// The invitation is its own lock. One that was removed while this waited is made anew.
    fn lock(&self) -> io::Result<File> {
        loop {
            let file = memwhy_record::without_links().read(true).write(true).create(true).open(&self.invitation)?;
            // Where locks do not work, processes that start together may get a supervisor each.
            let _ = file.lock();
            if self.invitation.metadata().is_ok_and(|about| file.metadata().is_ok_and(|own| own.ino() == about.ino())) {
                let is_own = file.metadata()?.uid() == rustix::process::geteuid().as_raw();
                return is_own.then_some(file).ok_or(io::ErrorKind::PermissionDenied.into());
            }
        }
    }

    /// Gives the settings for the probe of this process.
    pub fn join(&self, pid: u32) -> Result<Vec<u8>> {
        let unwritable = |error: io::Error| {
            anyhow!(
                "cannot write in {}: {}; set MEMWHY_DIR to a folder that you can write to",
                self.folder.display(),
                error.kind()
            )
        };
        let mut invitation = fs::create_dir_all(&self.folder).and_then(|()| self.lock()).map_err(unwritable)?;
        let mut settings = Vec::new();
        invitation.read_to_end(&mut settings)?;
        let is_open = |settings: &[u8]| {
            parts_in(settings).filter(|it| matches!(Owner::of(&it.with_extension("")), Owner::Running(_)))
        };
        if is_open(&settings).is_none() {
            settings = self.start_supervisor(pid)?;
            fs::write(&self.invitation, &settings).map_err(unwritable)?;
        }
        let parts = parts_in(&settings).ok_or_else(|| unwritable(io::ErrorKind::StorageFull.into()))?;
        File::create(parts.join(format!("{pid}.member"))).map_err(unwritable)?;
        let for_children = [("MEMWHY_JOB", Some(self.name.clone())), ("MEMWHY_DIR", Some(self.folder.clone().into()))];
        Ok([settings, injection::encode(for_children)].concat())
    }

    fn start_supervisor(&self, pid: u32) -> Result<Vec<u8>> {
        let mut command = Command::new(super::installation::own_executable().context("cannot find memwhy's own file")?);
        command
            .args(["enlist", "--supervise", &pid.to_string()])
            .env("MEMWHY_JOB", &self.name)
            .env("MEMWHY_DIR", &self.folder);
        let started =
            command.current_dir("/").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
        let mut settings = Vec::new();
        started
            .context("cannot start a supervisor")?
            .stdout
            .map(|mut answer| answer.read_to_end(&mut settings))
            .transpose()?;
        Ok(settings)
    }

    /// Says the settings on stdout, and returns when the job's last process has ended.
    pub fn supervise(&self, first: u32) -> Result<()> {
        cut_loose();
        let title = format!(
            "{}-{first}-{}",
            title_of(&process::command(first)).chars().take(20).collect::<String>(),
            host_name()
        );
        let destination = Destination::within(&self.folder, &title)?;
        let name_checksum = destination.name().map(pruning::name_checksum);
        let start = RunStart { name_checksum, ..watch::describe_running(Origin::Enlisted, first) };
        let mut watch = Watch::begin(destination, start);
        let parts = watch.destination.parts_folder().context("there is no recording")?;
        watch.sweeper.adopt(first);
        io::stdout().write_all(&injection::encode(injection::settings(&parts, None, watch.clock, self.walking)))?;
        io::stdout().flush()?;
        nix::unistd::dup2_stdout(File::options().write(true).open("/dev/null")?)?;
        pruning::prune(&self.folder, self.limit, 0);
        let is_running = |watch: &mut Watch| {
            take_new_members(&parts).into_iter().for_each(|pid| watch.sweeper.adopt(pid));
            watch.sweeper.known().any(|(pid, _)| process::status(pid).is_some())
        };
        loop {
            while is_running(&mut watch) {
                watch.sweep_if_due(|| false);
                std::thread::sleep(watch.time_until_due().min(POLL));
            }
            let _lock = self.lock();
            if !is_running(&mut watch) {
                let _ = fs::remove_file(&self.invitation);
                break;
            }
        }
        let end = watch.end_of(first, fs::read_to_string(memwhy_record::exit_notice(&parts, first)).ok());
        let ended = watch.close(end, injection::notes([parts].into_iter())).finish(0, false);
        let size = ended.saved_as.iter().filter_map(|path| path.metadata().ok()).map(|about| about.len()).sum();
        pruning::prune(&self.folder, self.limit, size);
        ensure!(ended.trouble.is_none(), "the recording is incomplete");
        Ok(())
    }
}

fn parts_in(settings: &[u8]) -> Option<PathBuf> {
    settings
        .split(|&byte| byte == 0)
        .find_map(|entry| entry.strip_prefix(b"MEMWHY_PARTS="))
        .map(|path| OsStr::from_bytes(path).into())
}

fn take_new_members(parts: &Path) -> Vec<u32> {
    let member = |path: PathBuf| {
        let pid = path.file_name()?.to_str()?.strip_suffix(".member")?.parse().ok()?;
        fs::remove_file(path).ok().map(|()| pid)
    };
    fs::read_dir(parts).into_iter().flatten().flatten().filter_map(|entry| member(entry.path())).collect()
}

/// The program's terminal, signals and pipes are none of a supervisor's business: a reader would wait for it to close one.
fn cut_loose() {
    let _ = nix::unistd::setsid();
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let inherited: Vec<i32> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(|&it| it > 2).collect();
    inherited.into_iter().for_each(|descriptor| _ = nix::unistd::close(descriptor));
    // A scheduler sends this to all of a job's processes. The program's end is still to be recorded.
    let _ = nix::sys::signal::SigSet::from(nix::sys::signal::Signal::SIGTERM).thread_block();
}
