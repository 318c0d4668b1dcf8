//! A line on a terminal's stderr that shows that something slow is under way. Any other output removes it first.

use std::io::IsTerminal;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use nix::sys::signal::{SigSet, SigmaskHow};

/// What is quicker than this needs no sign of life.
pub const PATIENCE: Duration = Duration::from_millis(1500);
const FRAME: Duration = Duration::from_millis(200);

static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);

fn shown() -> MutexGuard<'static, Option<ProgressBar>> {
    SHOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `message` appears after `delay`, with the time so far, in place of any earlier one.
pub fn begin(message: &str, delay: Duration) {
    end();
    if !std::io::stderr().is_terminal() {
        return;
    }
    let Ok(style) = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}") else { return };
    let line = ProgressBar::hidden().with_style(style.tick_chars(r"-\|/ ")).with_message(crate::render::plain(message));
    *shown() = Some(line.clone());
    in_background(move || {
        std::thread::sleep(delay);
        loop {
            let guard = shown();
            if line.is_finished() {
                return;
            }
            if line.is_hidden() {
                line.set_draw_target(ProgressDrawTarget::stderr());
            }
            line.tick();
            drop(guard);
            std::thread::sleep(FRAME);
        }
    });
}

pub fn end() {
    let mut guard = shown();
    guard.take().inspect(|line| line.finish_and_clear());
}

/// Starts a thread that takes no signals, so that the main one can wait for them. False if none could be started.
pub fn in_background(work: impl FnOnce() + Send + 'static) -> bool {
    let Ok(usual) = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK) else { return false };
    let started = std::thread::Builder::new().stack_size(8 << 20).spawn(work).is_ok();
    let _ = usual.thread_set_mask();
    started
}
