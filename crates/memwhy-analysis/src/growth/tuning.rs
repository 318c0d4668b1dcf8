//! Every threshold by which growth is judged. None is in seconds.

// Following a holder's size through the levels of its sites.

/// Use a site's history for a holder only if the holder owns at least this fraction of the site's live bytes.
pub const LINKING_SHARE: f64 = 0.08;
/// With this fraction, whatever the site gains is the holder's, even after the last walk.
pub const OWNING_SHARE: f64 = 0.7;
/// Two sizes are the same if the smaller is this fraction of the larger. Walks and samples differ by less.
pub const SAME_SIZE_SHARE: f64 = 0.9;
/// More than this fraction of something is most of it.
pub const MOST: f64 = 0.5;

// The shape of a rise.

/// A new height counts once it adds this fraction of the whole rise, which bounds their number.
pub const LEAST_HEIGHT_SHARE: f64 = 1.0 / 128.0;
/// The last part of a rise is noise up to this fraction of it, and no further than [`LEAST_GROWTH_SHARE`] allows.
pub const NOISE_SHARE: f64 = 0.02;
/// Or, for sampled bytes, up to this many standard errors, and no further than this fraction.
pub const NOISE_ERRORS: f64 = 3.0;
pub const LARGEST_NOISE_SHARE: f64 = 0.125;
/// A pause that takes this fraction of the work within a rise splits it in two: a load, say, and a later leak.
/// Three equal steps have pauses of a half.
pub const SPLITTING_PAUSE_SHARE: f64 = 0.8;
/// This first fraction of the work may be a warm-up, and is credited with no more growth than the rest.
pub const WARM_UP_SHARE: f64 = 1.0 / 3.0;
/// The last stretch, which tells whether a rise goes on, is this fraction of the work since it began.
pub const LAST_STRETCH_SHARE: f64 = 0.15;
/// Or this many times the longest pause between two heights, so that a leak once an epoch, or a table that
/// doubles, is not missed.
pub const LAST_STRETCH_PAUSES: f64 = 2.0;
/// Or long enough for a steady rise to gain this many times its noise.
pub const LAST_STRETCH_NOISES: f64 = 2.5;
/// It has levelled off if the last stretch's pace is under this fraction of the pace after the warm-up. A size that
/// goes as the square root of the work keeps 0.8 of it.
pub const LEVELLED_PACE_SHARE: f64 = 0.15;
/// It was emptied if it fell below this fraction of its top. While one block is copied into a larger one, the lowest
/// level is a quarter of the highest at least.
pub const EMPTIED_SHARE: f64 = 0.125;
/// What has happened this often is a habit. Twice may be a model and its average, or the weights and their gradients.
pub const FEWEST_REPEATS: u64 = 3;
/// A tensor that is this many times the piece being added to it was built up so, and is no batch that got longer.
pub const FEWEST_PIECES: f64 = 6.0;
/// An operator that is made of others has up to this many large temporaries at once.
pub const MOST_TEMPORARIES: usize = 5;

// What the evidence of old recordings and snapshots must show instead of call paths.

/// One call of a module leaves up to three blocks: a normalisation has its result, its mean and its deviation.
pub const FEWEST_BLOCKS_OF_MANY_PASSES: u32 = 4;
/// This fraction of the activations must have that many blocks for the model to have run many times.
pub const MANY_PASSES_SHARE: f64 = 0.8;
/// With this fraction in single blocks, it ran once.
pub const ONE_PASS_SHARE: f64 = 1.0 / 3.0;
/// A snapshot has no objects, so a leak must have this many blocks.
pub const FEWEST_BLOCKS_IN_SNAPSHOT: u64 = 8;

// How much matters, as fractions of `--min-growth`.

/// Less is not judged at all.
pub const LEAST_GROWTH_SHARE: f64 = 1.0 / 16.0;
/// An attach sees seconds of what has gone on for hours.
pub const LEAST_GROWTH_SHARE_IF_ATTACHED: f64 = 1.0 / 128.0;
/// This much is worth a note.
pub const NOTE_SHARE: f64 = 0.25;
/// This much is a problem if the memory ran out.
pub const FAILURE_SHARE: f64 = 0.5;
/// Running out is put down to a holder only if it has this fraction of the device's total.
pub const BLAME_SHARE: f64 = 0.2;

// Looking ahead.

/// One walk gives the bytes per iteration only after this many, since the current one may or may not have added its own.
pub const FEWEST_ITERATIONS_FOR_ONE_WALK: u64 = 10;
/// A program that ended well was cut short, by a `break` or a limit on its steps, if its loop would have taken the
/// holder this many times as far. Inner loops of unequal length make smaller ratios unsure.
pub const CUT_SHORT_RATIO: f64 = 4.0;
/// Calls are followed this far to tell whether a use comes after a loop.
pub const CALLERS_FOLLOWED: usize = 4;

pub fn share(fraction: f64, of: u64) -> u64 {
    (fraction * of as f64) as u64
}

pub fn is_most(part: u64, of: u64) -> bool {
    part > share(MOST, of)
}

/// Whether the smaller of the two is at least this fraction of the larger.
pub fn are_within(fraction: f64, [a, b]: [u64; 2]) -> bool {
    a.min(b) >= share(fraction, a.max(b))
}
