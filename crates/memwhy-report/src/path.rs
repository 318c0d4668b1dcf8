//! The way from a name to a holder.

use std::fmt;

use memwhy_record::Step;
use serde::{Serialize, Serializer};

/// It reads as Python, and is serialized so. Decisions go by its steps, never by its text.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(as = "String"))]
pub struct HolderPath {
    text: String,
    steps: Vec<Step>,
}

impl HolderPath {
    pub fn new(text: String, steps: Vec<Step>) -> Self {
        Self { text, steps }
    }

    pub fn of_steps(steps: Vec<Step>) -> Self {
        Self { text: Step::spell(&steps), steps }
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// Whether it is `other`, or lies below it.
    pub fn is_within(&self, other: &Self) -> bool {
        self.steps.starts_with(&other.steps)
    }
}

impl PartialEq for HolderPath {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl std::ops::Deref for HolderPath {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for HolderPath {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&self.text)
    }
}

impl Serialize for HolderPath {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&self.text)
    }
}
