//! Which of the holders on the way to some memory to name.

use crate::evidence::Held;

/// A child with this share of its parent's bytes, or of its growth, speaks for the parent.
pub const DOMINANT_SHARE: f64 = 0.85;
/// A child with this share still shows what kind of thing the bytes are in.
pub const TYPICAL_SHARE: f64 = 0.3;

impl Held<'_> {
    /// The innermost holder of nearly all its `measure` that the user can name.
    pub fn narrowed(self, measure: impl Fn(Self) -> u64 + Copy) -> Self {
        self.descent(DOMINANT_SHARE, measure).take_while(|held| !held.is_internal()).last().unwrap_or(self)
    }


    /// The whole way from the root through this holder to where most of its bytes are.
    pub fn chain(self) -> Vec<Self> {
        let mut chain: Vec<Self> = self.ancestry().skip(1).collect();
        chain.reverse();
        chain.extend(self.descent(TYPICAL_SHARE, Self::bytes));
        chain
    }
}
