//! Gets the probe into a process tree that is already running, follows it, and leaves it running.

mod guest;
mod landing;
mod mirror;

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};
use memwhy_attach::{Interpreter, Refusal};
use memwhy_record::{BlindSpot, Origin, RunEnd};
use memwhy_system::process;

use self::guest::Guest;
use self::landing::Landing;
use self::mirror::Mirror;
use super::watch::{self, Watch};
use super::{Destination, Ended, Walking};

/// A new process is left alone for this many seconds. By then a brief one has gone, and a forked one shows its probe.
const SETTLING: f64 = 2.0;
/// One that is smaller and never answers is a helper that waits, such as multiprocessing's tracker, and is no loss.
const WORTH_SEEING: u64 = 64 << 20;

/// Processes that share a landing: they have the same files, ids and user.
type Home = (u64, u64, u64, u32);

fn home_of(pid: u32) -> Option<Home> {
    let inode = |link: &str| Some(std::fs::metadata(format!("/proc/{pid}/{link}")).ok()?.ino());
    Some((inode("ns/mnt")?, inode("root")?, inode("ns/pid")?, process::identity(pid)?.0))
}

/// The Pythons of a tree, found without touching them.
pub struct Tree {
    root: u32,
    members: Vec<(u32, Result<Interpreter, Refusal>)>,
    boot: PathBuf,
}

impl Tree {
    pub fn of(root: u32) -> Result<Self> {
        let pids = process::tree(&[root]).into_iter().filter(|&pid| pid != std::process::id());
        let members: Vec<_> = pids.map(|pid| (pid, Interpreter::of(pid))).collect();
        if members.iter().all(|(_, interpreter)| interpreter.is_err()) {
            let refusals = members.iter().filter_map(|(pid, it)| Some((*pid, it.as_ref().err()?.clone())));
            let telling =
                refusals.min_by_key(|(pid, it)| (matches!(it, Refusal::NoPython | Refusal::Gone), *pid != root));
            let (pid, refusal) = telling.unwrap_or((root, Refusal::Gone));
            return Err(anyhow!("process {pid} {refusal}"));
        }
        let boot = super::installation::find_boot_folder().ok_or_else(|| {
            anyhow!("this is the memwhy binary alone, which has no probe; install the wheel to attach")
        })?;
        Ok(Self { root, members, boot })
    }
}

pub struct Visit {
    watch: Watch,
    root: u32,
    boot: PathBuf,
    walking: Walking,
    landings: BTreeMap<Home, Landing>,
    /// `None` for a process that is no Python.
    guests: BTreeMap<u32, Option<(Guest, Home)>>,
    mirror: Mirror,
    /// In the landings, at the last step.
    files: Vec<PathBuf>,
    last_request: Option<SystemTime>,
    is_leaving: bool,
}

impl Visit {
    pub fn begin(Tree { root, members, boot }: Tree, destination: Destination, walking: Walking) -> Self {
        let first_python = members.iter().find(|member| member.1.is_ok()).map_or(root, |member| member.0);
        read_sources_as(first_python);
        let mut visit = Self {
            watch: Watch::begin(destination, watch::describe_running(Origin::Attached, root)),
            root,
            boot,
            walking,
            landings: BTreeMap::new(),
            guests: BTreeMap::new(),
            mirror: Mirror::default(),
            files: Vec::new(),
            last_request: None,
            is_leaving: false,
        };
        for (pid, interpreter) in members {
            visit.watch.sweeper.adopt(pid);
            visit.invite(pid, interpreter);
        }
        visit
    }

    fn invite(&mut self, pid: u32, interpreter: Result<Interpreter, Refusal>) {
        let home = home_of(pid).unwrap_or_default();
        let interpreter = match interpreter {
            Err(Refusal::NoPython | Refusal::Gone) => {
                self.guests.insert(pid, None);
                return;
            }
            other => other.map_err(|refusal| refusal.to_string()),
        };
        if interpreter.is_ok() && !self.landings.contains_key(&home) {
            self.landings
                .extend(Landing::make(pid, home.3, &self.boot, self.watch.clock, self.walking).map(|it| (home, it)));
        }
        let no_landing =
            "has no /tmp, /var/tmp or /dev/shm that can take the probe; mount one that is writable and not `noexec`";
        let interpreter = interpreter.and_then(|it| self.landings.get(&home).map(|_| it).ok_or(no_landing.to_owned()));
        self.guests.insert(pid, Some((Guest::new(pid, interpreter), home)));
    }

    pub fn seconds(&self) -> f64 {
        self.watch.clock.now()
    }

    pub fn destination(&self) -> &Destination {
        &self.watch.destination
    }

    /// Gives the time for which there is nothing to do.
    pub fn step(&mut self) -> Duration {
        self.watch.sweep_if_due(|| false);
        let is_new = |(pid, age): &(u32, f64)| *age >= SETTLING && !self.is_leaving && !self.guests.contains_key(pid);
        for (pid, _) in self.watch.sweeper.known().filter(is_new).collect::<Vec<_>>() {
            self.invite(pid, Interpreter::of(pid));
        }
        self.files = self.landings.values().flat_map(|it| memwhy_record::files_of_processes(&it.parts())).collect();
        let destination = &self.watch.destination;
        let folders: Vec<PathBuf> = destination.parts_folder().into_iter().chain(destination.backup_parts()).collect();
        for part in self.files.iter().filter(|path| memwhy_record::writer_of(path).is_some()) {
            let _ = self.mirror.update(part, &folders);
        }
        for (guest, home) in self.guests.values_mut().flatten() {
            self.landings.get(home).into_iter().for_each(|landing| guest.advance(landing, &self.files));
        }
        let request =
            folders.first().and_then(|parts| memwhy_record::walk_request(parts).metadata().ok()?.modified().ok());
        if std::mem::replace(&mut self.last_request, request) != request {
            self.landings.values().for_each(Landing::ask_for_walk);
        }
        self.guests.retain(|&pid, _| pid == self.root || self.watch.sweeper.known().any(|known| known.0 == pid));
        self.watch.time_until_due()
    }

    fn pythons(&self) -> impl Iterator<Item = (u32, &Guest)> {
        self.guests.iter().filter_map(|(&pid, guest)| Some((pid, &guest.as_ref()?.0)))
    }

    pub fn has_entered(&self) -> bool {
        self.files.iter().any(|path| memwhy_record::writer_of(path).is_some())
    }

    /// The processes that have the probe, or may yet take it.
    pub fn expected(&self) -> Vec<u32> {
        self.pythons().filter(|(_, guest)| guest.refusal().is_none()).map(|(pid, _)| pid).collect()
    }

    pub fn is_running(&self) -> bool {
        self.watch.sweeper.known().any(|(pid, _)| process::status(pid).is_some())
    }

    /// Why, if every Python has refused.
    pub fn refusal(&self) -> Option<String> {
        let (pid, guest) = self.pythons().next().filter(|_| !self.has_entered() && self.expected().is_empty())?;
        Some(format!("process {pid} {}", guest.refusal()?))
    }

    /// An earlier recording under the same name comes back.
    pub fn abandon(mut self) {
        self.watch.destination.discard();
    }

    pub fn ask_to_leave(&mut self) {
        self.is_leaving = true;
        self.guests.values_mut().flatten().for_each(|(guest, _)| guest.withdraw());
        self.landings.values().for_each(Landing::ask_to_leave);
    }

    /// A process that is stopped cannot answer, and its probe leaves by itself once it is resumed.
    pub fn have_all_left(&self) -> bool {
        let can_answer = |pid| process::status(pid).is_some() && !matches!(process::state(pid), Some('T' | 't'));
        self.pythons().all(|(pid, guest)| !guest.is_inside(&self.files) || !can_answer(pid))
    }

    pub fn finish(mut self) -> Ended {
        let is_lost =
            |pid| !self.has_entered() || process::status(pid).is_some_and(|it| it.sample.anonymous >= WORTH_SEEING);
        let unseen = self.pythons().filter(|&(pid, _)| is_lost(pid)).filter_map(|(pid, guest)| {
            Some(BlindSpot { what: format!("inside process {pid}"), why: format!("it {}", guest.refusal()?) })
        });
        let blind_spots = unseen.collect();
        let exit_notice = self.pythons().find(|it| it.0 == self.root).and_then(|it| it.1.notice(&self.files, "exit"));
        let end = match self.is_running() {
            true => RunEnd { left_running: true, ..self.watch.end_now() },
            false => self.watch.end_of(self.root, exit_notice),
        };
        self.landings.clear();
        self.watch.destination.forget_what_it_replaced();
        self.watch.close(end, blind_spots).finish(0, false)
    }
}

/// The descriptor stays open, so that the files can still be read once the process has gone.
fn read_sources_as(pid: u32) {
    use std::os::fd::IntoRawFd;
    let place = |pid| home_of(pid).map(|home| (home.0, home.1));
    if place(pid) != place(std::process::id())
        && let Ok(root) = std::fs::File::open(format!("/proc/{pid}/root"))
    {
        memwhy_record::source::read_files_under(Path::new("/proc/self/fd").join(root.into_raw_fd().to_string()));
    }
}
