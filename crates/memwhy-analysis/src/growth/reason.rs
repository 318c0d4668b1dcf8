//! Why some memory was or was not reported, in words for `why --reasons`.

use std::fmt;

use memwhy_report::units::{bytes, count};

#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    Imported,
    NoRise,
    Refilled,
    LevelledOff,
    NotRepeated,
    Replaced,
    Prefetched,
    OnePass,
    BeingBuilt,
    Loaded,
    Released,
    WorkerIsReplaced,
    InPool,
    PoolIsOpaque,
    /// With the place of the loop, where that is known.
    RoseWithItsLoop(u64, Option<String>),
    Appended,
    /// With the bytes that it had when memwhy attached.
    HadMoreOfTheSame(u64),
    StoppedByFailure,
    WaitsForCollector,
    GraphsNeverUsed,
    Bounded(Option<u64>),
    FewVariants(u64),
    /// With the place of the use, where that is known.
    Used(Option<String>),
    /// It is the value of one statement, and no other names it.
    Unread,
    NeverUsed,
    NoSource,
    Unheld,
    Wasteful,
    WillFit(u64),
    WillNotFit(u64, u64),
    FarToGo(u64),
    RanOut,
    UnderThreshold(u64),
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::Imported => "most of it was allocated by imports",
            Self::NoRise => "it did not grow",
            Self::Refilled => "it was emptied and filled again",
            Self::LevelledOff => "the code that fed it went on, and it grew no further",
            Self::NotRepeated => "it was made in one or two goes, not by code that repeats",
            Self::Replaced => "each step replaces it, and nothing old is kept",
            Self::Prefetched => "it is the batches that a DataLoader has ready, whose number is fixed",
            Self::OnePass => "it is one pass through a model",
            Self::BeingBuilt => "it grew only while its owner was being built",
            Self::Loaded => "it was loaded before the work that uses it",
            Self::FewVariants(variants) => &format!("no function was compiled more than {variants} times"),
            Self::Released => "the program let go of it and went on",
            Self::WorkerIsReplaced => "its worker process is replaced, which frees it",
            Self::InPool => "it is arenas of the library's own allocator, whose pool is judged as a whole",
            Self::PoolIsOpaque => {
                "it is arenas of the library's own allocator, and no loop was seen to measure them against"
            }
            Self::RoseWithItsLoop(grown, Some(place)) => {
                return write!(out, "it grew by {} for as long as the loop at {place} ran", bytes(*grown));
            }
            Self::RoseWithItsLoop(grown, None) => {
                return write!(out, "it grew by {} for as long as the code that feeds it ran", bytes(*grown));
            }
            Self::HadMoreOfTheSame(past) => {
                return write!(out, "it had {} of the same before memwhy attached", bytes(*past));
            }
            Self::Appended => "the failed allocation was for a copy of it with one more piece",
            Self::StoppedByFailure => "only a failed allocation stopped it",
            Self::WaitsForCollector => "it piles up again after each run of the cycle collector",
            Self::GraphsNeverUsed => "it is emptied now and then, but no backward() ever uses its graphs",
            Self::Bounded(Some(items)) => return write!(out, "it has a bound of {} items", count(*items)),
            Self::Bounded(None) => "it has at most one item for each of a dataset's",
            Self::Used(Some(place)) => return write!(out, "the program uses it at {place}"),
            Self::Used(None) => "it is a result that is still being built",
            Self::Unread => "it is the result of one statement, though nothing was found to read it",
            Self::NeverUsed => "it has no bound, and nothing was found to use it whole afterwards",
            Self::NoSource => "it has no known bound, and without the source it is not known whether it is used",
            Self::Unheld => "no Python object was found to hold it",
            Self::Wasteful => "most of it is not the data that the program means to keep",
            Self::WillFit(size) => return write!(out, "it comes to {}, which fits", bytes(*size)),
            Self::WillNotFit(size, room) => {
                return write!(out, "it will come to {}, and there is room for {}", bytes(*size), bytes(*room));
            }
            Self::FarToGo(size) => return write!(out, "its loop has far to go, and will take it to {}", bytes(*size)),
            Self::RanOut => "the memory ran out",
            Self::UnderThreshold(size) => return write!(out, "that is under the threshold of {}", bytes(*size)),
        };
        out.write_str(text)
    }
}
