//! The live view: keys, signals and the terminal's state. Figures are read on another thread, so keys never wait.

mod screen;
mod source;

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use memwhy_analysis::Thresholds;
use memwhy_analysis::live::Live;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};

use self::screen::Screen;
pub use self::source::Source;
use crate::progress;
use crate::supervisor::{WalkRequest, cpu_seconds};

const REFRESH: Duration = Duration::from_secs(1);
/// A reading is followed by a rest this many times as long.
const REST_FACTOR: f64 = 60.0;
/// For this long after a request for a walk, rests are short.
const HASTE: Duration = Duration::from_secs(10);
const SIGNALS: [Signal; 6] =
    [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGTSTP, Signal::SIGWINCH];

/// Puts the terminal back however the view ends. ratatui does so on a panic.
struct Taken(DefaultTerminal);

impl Taken {
    fn take() -> Result<Self> {
        let taken = ratatui::try_init().inspect_err(|_| _ = ratatui::try_restore());
        taken.map(Self).context("cannot use this terminal; --once prints the view instead")
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        let _ = (self.0.show_cursor(), ratatui::try_restore());
    }
}

fn keep_reading(mut source: Source, thresholds: Thresholds, news: Sender<Result<Live>>, hurry: Receiver<()>) {
    let (mut cost, mut hurried) = (0.0, None);
    loop {
        let in_haste = hurried.is_some_and(|since: Instant| since.elapsed() < HASTE);
        let rest = Duration::from_secs_f64(cost * if in_haste { 2.0 } else { REST_FACTOR });
        match hurry.recv_timeout(rest.max(REFRESH)) {
            Ok(()) => hurried = Some(Instant::now()),
            Err(RecvTimeoutError::Timeout) if source.has_news() => {
                let began = cpu_seconds();
                let _ = news.send(source.read(thresholds));
                // Readings of `/proc` pace themselves.
                cost = source.file().map_or(0.0, |_| cpu_seconds() - began);
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

pub fn watch(source: Source, live: Live, thresholds: Thresholds) -> Result<u8> {
    progress::end();
    let signals: SigSet = SIGNALS.into_iter().collect();
    let incoming = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    signals.thread_block()?;
    let file: Option<PathBuf> = source.file().map(PathBuf::from);
    let ((news, readings), (hurry, hurried)) = (channel(), channel());
    let started = progress::in_background(move || keep_reading(source, thresholds, news, hurried));
    anyhow::ensure!(started, "cannot start a thread; --once prints the view instead");

    let (mut screen, mut terminal) = (Screen::new(live, file.clone()), Taken::take()?);
    let (stdin, mut drawn) = (std::io::stdin(), None);
    loop {
        if drawn.is_none_or(|then: Instant| then.elapsed() >= 2 * REFRESH) {
            terminal.0.draw(|frame| screen.draw(frame))?;
            drawn = Some(Instant::now());
        }
        let mut sources = [stdin.as_fd(), incoming.as_fd()].map(|source| PollFd::new(source, PollFlags::POLLIN));
        let _ = poll(&mut sources, 200u8);
        let typed = sources[0].revents().unwrap_or(PollFlags::empty());
        // The key reader would spin on a terminal that has gone, and there is nothing left to restore.
        if typed.intersects(PollFlags::POLLHUP | PollFlags::POLLERR | PollFlags::POLLNVAL) {
            std::mem::forget(terminal);
            return Ok(128 + Signal::SIGHUP as u8);
        }
        let mut signal = incoming.read_signal()?.and_then(|info| Signal::try_from(info.ssi_signo as i32).ok());
        while !typed.is_empty() && event::poll(Duration::ZERO)? {
            let Event::Key(KeyEvent { code, modifiers, .. }) = event::read()? else { continue };
            match (code, modifiers.contains(KeyModifiers::CONTROL)) {
                (KeyCode::Char('q') | KeyCode::Esc, false) | (KeyCode::Char('c' | 'd'), true) => return Ok(0),
                (KeyCode::Char('z'), true) => signal = Some(Signal::SIGTSTP),
                (KeyCode::Char('l'), true) => terminal.0.clear()?,
                (KeyCode::Char('w'), false) => {
                    screen.ask_for_walk(WalkRequest::touch);
                    let _ = hurry.send(());
                }
                _ => screen.press(code),
            }
            drawn = None;
        }
        match signal {
            None => {}
            Some(Signal::SIGWINCH) => drawn = None,
            Some(Signal::SIGTSTP) => {
                drop(terminal);
                raise(Signal::SIGSTOP)?;
                (terminal, drawn) = (Taken::take()?, None);
            }
            Some(signal) => return Ok(128 + signal as u8),
        }
        for reading in readings.try_iter() {
            screen.update(reading);
            drawn = None;
        }
    }
}
