//! What every view renders. Serialized, it is the public JSON: fields may be added, never renamed or removed.

mod brief;
mod cause;
mod cure;
mod finding;
mod ledger;
mod path;
mod peak;
mod report;
pub mod shell;
pub mod units;
mod usage;

pub use brief::*;
pub use cause::{Cause, EAGER_MODULE_LOADING};
pub use cure::{Cure, Kept};
pub use finding::*;
pub use ledger::{Ledger, Moment, Row, RowKind, sums_by_kind};
pub use path::HolderPath;
pub use peak::{Part, PeakBreakdown};
pub use report::*;
use serde::{Serialize, Serializer};
pub use usage::{Consumer, EarlierSize, LineAtPeak, Usage};

pub const SCHEMA: u32 = 1;

/// For `serialize_with`.
pub fn as_text<S: Serializer>(value: &impl ToString, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(&value.to_string())
}

fn as_optional_text<S: Serializer>(value: &Option<impl ToString>, out: S) -> Result<S::Ok, S::Error> {
    value.as_ref().map(ToString::to_string).serialize(out)
}
