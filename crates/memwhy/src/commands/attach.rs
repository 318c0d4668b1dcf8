use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use memwhy_report::{Report, Severity, shell};
use memwhy_system::process;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::watching::WatchFlags;
use super::{AcceptFlags, ThresholdFlags, seconds};
use crate::progress;
use crate::publish::{Outlet, Publisher};
use crate::render::{self, Stream};
use crate::supervisor::attach::{Tree, Visit};
use crate::supervisor::{Destination, title_of};

/// Seconds. gunicorn's idle workers run Python code every fifteen.
const TIME_TO_ANSWER: f64 = 20.0;
const LEAST_TIME_TO_ANSWER: f64 = 2.0;
/// For this long the first listing waits for all of the processes.
const TIME_TO_GATHER: f64 = 2.0;
const TIME_TO_LEAVE: f64 = 30.0;
const MOST_LISTED: usize = 4;
const QUICK_STEP: Duration = Duration::from_millis(20);
const STEP: Duration = Duration::from_millis(200);

/// Diagnose a running program that was started without memwhy, and leave it running
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A Python, or a process that has started some. Its descendants are included
    pid: u32,
    /// Where to record [default: a new file named after the program]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Follow growth for this long [default: until Ctrl-C]
    #[arg(long = "for", value_name = "SECONDS", value_parser = seconds)]
    duration: Option<f64>,
    /// Print only the verdict, as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    watching: WatchFlags,
    #[command(flatten)]
    detail: super::DetailFlag,
    #[command(flatten)]
    accepted: AcceptFlags,
    #[command(flatten)]
    thresholds: ThresholdFlags,
}

const EXAMPLES: &str = "\
It lists what holds the memory now, follows what grows, and gives the verdict. The program needs no memwhy of its own.

Examples:
  memwhy attach 4242
  memwhy attach --for 60 \"$(pgrep -o gunicorn)\"";

struct Interrupts(SignalFd);

impl Interrupts {
    fn catch() -> Result<Self> {
        let signals: SigSet = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP].into_iter().collect();
        signals.thread_block()?;
        Ok(Self(SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?))
    }

    fn come_within(&self, time: Duration) -> bool {
        let timeout = PollTimeout::try_from(time).unwrap_or(PollTimeout::MAX);
        let _ = poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], timeout);
        self.0.read_signal().is_ok_and(|signal| signal.is_some())
    }
}

pub fn main(arguments: Arguments) -> Result<u8> {
    let (acceptances, thresholds) = (arguments.accepted.acceptances()?, arguments.thresholds.thresholds());
    let (tree, interrupts) = (Tree::of(arguments.pid)?, Interrupts::catch()?);
    let mut outlets = arguments.watching.outlets()?;
    outlets.extend((!arguments.json).then(tell_new_problems));
    let destination = Destination::prepare(arguments.output.as_deref(), &title_of(&process::command(arguments.pid)))?;
    let mut visit = Visit::begin(tree, destination, arguments.watching.walking());
    let publisher = Publisher::start(visit.destination().live_path(), outlets, thresholds, &acceptances);
    progress::begin(&format!("waiting for process {} to run Python code", arguments.pid), progress::PATIENCE);
    follow(&mut visit, &arguments, &interrupts);
    if let Some(refusal) = visit.refusal() {
        visit.abandon();
        bail!(refusal);
    }
    progress::begin("memwhy is taking its last walk", progress::PATIENCE);
    visit.ask_to_leave();
    let deadline = visit.seconds() + TIME_TO_LEAVE;
    while !visit.have_all_left() && visit.seconds() < deadline && !interrupts.come_within(QUICK_STEP) {
        visit.step();
    }
    // What a probe wrote just before its notice.
    visit.step();
    let ended = visit.finish();
    publisher.finish(|| ended.read());
    let Some(recording) = ended.read() else { bail!(ended.trouble.unwrap_or("nothing was recorded".to_owned())) };
    let mut report = memwhy_analysis::analyse(&[recording], thresholds);
    memwhy_analysis::accept(&mut report, &acceptances);
    let text = if arguments.json {
        render::json(&report)?
    } else {
        format!("\n{}", render::verdict(&report, Stream::Out.width(), arguments.detail.detail()))
    };
    Stream::Out.print(&text)?;
    Stream::Err.print(&render::whereabouts(ended.saved_as.as_deref(), ended.trouble.as_deref()))?;
    Ok(0)
}

/// Until the time is up, the user or the program ends it, or no process lets memwhy in.
fn follow(visit: &mut Visit, arguments: &Arguments, interrupts: &Interrupts) {
    let patience = arguments.duration.unwrap_or(TIME_TO_ANSWER).clamp(LEAST_TIME_TO_ANSWER, TIME_TO_ANSWER);
    let (mut listed, mut entered_at) = (BTreeSet::new(), None);
    let mut unlisted: BTreeSet<u32> = visit.expected().into_iter().collect();
    loop {
        let (rest, now) = (visit.step(), visit.seconds());
        entered_at = entered_at.or(visit.has_entered().then_some(now));
        let is_early = entered_at.unwrap_or(now) + patience > now;
        unlisted.retain(|pid| is_early && listed.len() < MOST_LISTED && visit.expected().contains(pid));
        if entered_at.is_some() && !unlisted.is_empty() {
            let is_first = listed.is_empty();
            listed.extend(list_holders(visit, &mut unlisted, now >= TIME_TO_GATHER, arguments.json));
            if is_first && !listed.is_empty() && !arguments.json {
                say_what_follows(visit, arguments.duration);
            }
        }
        let is_over = match (entered_at, arguments.duration) {
            (None, _) => now >= patience || visit.refusal().is_some(),
            (Some(then), duration) => duration.is_some_and(|it| now >= then + it) && (!listed.is_empty() || !is_early),
        };
        let step = if listed.is_empty() && is_early { QUICK_STEP } else { STEP };
        if is_over || !visit.is_running() || interrupts.come_within(rest.min(step)) {
            return;
        }
    }
}

/// Of the largest of those processes that have been walked, which it takes out of `unlisted` and gives.
fn list_holders(visit: &Visit, unlisted: &mut BTreeSet<u32>, may_be_some: bool, is_silent: bool) -> Vec<u32> {
    let Ok(mut recording) = memwhy_record::read(&visit.destination().live_path()) else { return Vec::new() };
    let is_several = recording.processes.len() > 1;
    recording.processes.retain(|it| unlisted.contains(&it.pid) && it.looks.iter().any(|look| look.objects > 0));
    if recording.processes.is_empty() || recording.processes.len() < unlisted.len() && !may_be_some {
        return Vec::new();
    }
    let mut listings = memwhy_analysis::list_holders(&recording, None);
    let size = |pid: u32| {
        listings.iter().filter(|it| it.pid == pid).filter_map(|it| it.holders.first()).map(|it| it.bytes).sum::<u64>()
    };
    let mut pids: Vec<u32> = recording.processes.iter().map(|process| process.pid).collect();
    pids.sort_by_key(|&pid| std::cmp::Reverse(size(pid)));
    unlisted.retain(|pid| !pids.contains(pid));
    pids.truncate(MOST_LISTED);
    listings.retain(|listing| pids.contains(&listing.pid));
    listings.sort_by_key(|listing| pids.iter().position(|&pid| pid == listing.pid));
    if !is_silent {
        let _ = Stream::Out.print(&render::holders_now(&listings, is_several, Stream::Out.width()));
    }
    pids
}

fn say_what_follows(visit: &Visit, duration: Option<f64>) {
    let until = duration.map_or("until Ctrl-C".to_owned(), |it| format!("for {}", memwhy_report::units::duration(it)));
    let view = visit.destination().name().map(|name| format!(" To watch: memwhy top {}", shell::quoted(name)));
    let _ = Stream::Err.print(&format!("\nFollowing what grows, {until}.{}\n", view.unwrap_or_default()));
}

fn tell_new_problems() -> Outlet {
    let mut told = BTreeSet::new();
    Outlet::Listener(Box::new(move |report: &Report| {
        let problems = report.findings.iter().filter(|finding| finding.severity == Severity::Problem);
        for finding in problems.filter(|it| told.insert((it.cause.name, it.holder.as_ref().map(ToString::to_string)))) {
            let _ = Stream::Out.print(&render::news(finding, Stream::Out.width()));
        }
    }))
}
