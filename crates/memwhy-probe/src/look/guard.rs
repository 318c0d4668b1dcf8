//! Keeps a walk within its budget, and stops it otherwise.
//!
//! The long loops call [`check`], which unwinds. That frees the walk's memory, turns the collector back on and lets go of
//! the GIL, wherever the walk had got to.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::time::{Duration, Instant};

use memwhy_record::{WalkStage, out_of_the_way, without_links};

use super::budget::{Budget, Fit};
use super::headroom::Meter;
use super::pause::is_pausing;
use super::waiters::Waiters;
use crate::platform::lock::Lock;
use crate::platform::own_heap::{self, Spare};
use crate::tracking::brake::Brake;

/// Between two checks a walk's tables may all double, or a stage may make new ones. The spare is this many times the
/// walk's size, and this much more.
const SPARE_FACTOR: u64 = 2;
const LEAST_SPARE: u64 = 8 << 20;
/// A walk that ends gives a verdict, so it may hold an allocation back for this long before it gives its memory up.
const LONGEST_HOLD: Duration = Duration::from_millis(400);
const LONGEST_WAIT_FOR_TURN: Duration = Duration::from_secs(10);
const BETWEEN_TRIES_FOR_TURN: Duration = Duration::from_millis(10);

/// Why there was no walk.
#[derive(Clone, Copy)]
pub struct GaveUp {
    pub why: WalkStage,
    pub headroom: u64,
}

/// The job's processes lock one file, so that one at a time walks on a large scale. Where that cannot be done, each has
/// only its readings of the headroom.
struct Turn(Option<File>);

impl Turn {
    fn try_to_take(path: &Path) -> Option<Self> {
        let Ok(file) = without_links().append(true).create(true).open(path).map(out_of_the_way) else {
            return Some(Self(None));
        };
        (!matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)))
            .then_some(file)
            .map(|file| Self(Some(file)))
    }

    fn wait_for(path: &Path, may_wait: fn() -> bool) -> Option<Self> {
        let began = Instant::now();
        while may_wait() && began.elapsed() < LONGEST_WAIT_FOR_TURN {
            std::thread::sleep(BETWEEN_TRIES_FOR_TURN);
            if let Some(turn) = Self::try_to_take(path) {
                return Some(turn);
            }
        }
        None
    }
}

impl Drop for Turn {
    /// A child that was forked meanwhile would keep the lock otherwise.
    fn drop(&mut self) {
        self.0.as_ref().map(File::unlock);
    }
}

struct Guard {
    meter: Meter,
    budget: Budget,
    began: Instant,
    first_headroom: u64,
    mapped_before: u64,
    turn_file: Box<Path>,
    turn: Option<Turn>,
    spare: Option<Spare>,
    brake: Option<Brake>,
    max_pause: Option<(Duration, Waiters)>,
}

/// Whoever walks has the observer, so there is one at a time.
static GUARD: Lock<Option<Guard>> = Lock::new(None);

impl Guard {
    fn new(turn_file: &Path, turn: Option<Turn>) -> Self {
        let meter = Meter::new();
        let headroom = meter.read();
        Self {
            meter,
            budget: Budget::new(headroom, 0.0),
            began: Instant::now(),
            first_headroom: headroom.bytes,
            mapped_before: own_heap::mapped_bytes(),
            turn_file: turn_file.into(),
            turn,
            spare: None,
            brake: None,
            max_pause: None,
        }
    }

    fn admit(&mut self, coming: u64) -> Result<(), WalkStage> {
        let (size, now) =
            (own_heap::mapped_bytes().saturating_sub(self.mapped_before), self.began.elapsed().as_secs_f64());
        if self.budget.needs_reading(size + coming, now) {
            self.budget.note_reading(self.meter.read().bytes, size, now);
        }
        match self.budget.judge(size + coming) {
            Fit::TooLarge => return Err(WalkStage::TooLittleMemory),
            Fit::FitsInTurn => self.take_turn()?,
            Fit::Fits => {}
        }
        let longest_hold = self.max_pause.as_ref().map_or(LONGEST_HOLD, |(most, _)| LONGEST_HOLD.min(*most));
        if self.brake.as_mut().is_some_and(|brake| brake.time_held(is_pausing()) > longest_hold) {
            return Err(WalkStage::ProgramWaited);
        }
        if is_pausing() && self.max_pause.as_mut().is_some_and(|(most, waiters)| waiters.longest_wait() > *most) {
            return Err(WalkStage::PausedTooLong);
        }
        let wanted = (SPARE_FACTOR * size + coming + LEAST_SPARE) as usize;
        let is_covered = self.spare.as_mut().is_none_or(|spare| spare.cover(wanted)) && !own_heap::is_exhausted();
        is_covered.then_some(()).ok_or(WalkStage::MemoryRefused)
    }

    fn take_turn(&mut self) -> Result<(), WalkStage> {
        if self.turn.is_none() {
            self.turn = Some(Turn::try_to_take(&self.turn_file).ok_or(WalkStage::NoTurn)?);
        }
        Ok(())
    }

    fn begin(&mut self) -> Result<(), WalkStage> {
        // A walk in a copy of the process may have come first.
        (self.brake, self.spare) = (None, None);
        self.admit(0)?;
        self.brake = Some(Brake::apply(self.budget.allowance()));
        self.spare = Some(Spare::new(LEAST_SPARE as usize).ok_or(WalkStage::MemoryRefused)?);
        Ok(())
    }
}

fn consult(question: impl FnOnce(&mut Guard) -> Result<(), WalkStage>) {
    let ask = |guard: &mut Guard| question(guard).err().map(|why| GaveUp { why, headroom: guard.first_headroom });
    if let Some(gave_up) = GUARD.with(|guard| guard.as_mut().and_then(ask)).flatten() {
        resume_unwind(Box::new(gave_up));
    }
}

/// For once the GIL is had. Until then the walk takes nothing, and the program must not wait for it. Gives the headroom.
pub fn begin(max_pause: Option<Duration>) -> u64 {
    let mut headroom = 0;
    consult(|guard| {
        headroom = guard.first_headroom;
        guard.max_pause = max_pause.map(|most| (most, Waiters::new()));
        guard.begin()
    });
    headroom
}

/// Whether there is room for a copy of the process that may come to `bytes`.
pub fn admits_copy(bytes: u64) -> bool {
    let mut fit = Fit::TooLarge;
    consult(|guard| {
        // Under strict overcommit, a copy counts with all that it has mapped.
        fit = if guard.meter.counts_commitments() { Fit::TooLarge } else { guard.budget.judge(bytes) };
        if fit == Fit::FitsInTurn { guard.take_turn() } else { Ok(()) }
    });
    fit != Fit::TooLarge
}

/// For the process that waits for its copy.
pub fn has_headroom(bytes: u64) -> bool {
    claim(0);
    GUARD.with(|guard| Some(guard.as_ref()?.budget.room() > bytes)).flatten() == Some(true)
}

/// The copy holds up nobody, and the turn is its parent's.
pub fn enter_copy() {
    consult(|guard| {
        std::mem::forget(guard.turn.replace(Turn(None)));
        (guard.brake, guard.max_pause) = (None, None);
        Ok(())
    });
}

pub fn check() {
    claim(0);
}

/// Goes on only if there is room for this much more.
pub fn claim(bytes: u64) {
    consult(|guard| guard.admit(bytes));
}

/// Runs `walk`, and once more if it has to wait for its turn. It waits only while `may_wait` says so.
pub fn within_budget<R>(turn_file: &Path, may_wait: fn() -> bool, mut walk: impl FnMut() -> R) -> Result<R, GaveUp> {
    memwhy_graph::set_checkpoint(check);
    let mut attempt = |turn| {
        let guard = Guard::new(turn_file, turn);
        GUARD.with(|slot| *slot = Some(guard));
        let result = catch_unwind(AssertUnwindSafe(|| (check(), walk()).1));
        GUARD.with(Option::take);
        result.map_err(|payload| *payload.downcast::<GaveUp>().unwrap_or_else(|panic| resume_unwind(panic)))
    };
    match attempt(None) {
        Err(busy) if busy.why == WalkStage::NoTurn => attempt(Some(Turn::wait_for(turn_file, may_wait).ok_or(busy)?)),
        result => result,
    }
}
