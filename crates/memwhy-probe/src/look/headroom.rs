//! How much more memory this process can take, under every limit that it has.

use memwhy_system::limits::Limits;
use memwhy_system::process;
use rustix::process::{Resource, getrlimit};

use super::budget::Headroom;

const UNLIMITED: u64 = u64::MAX / 4;

pub struct Meter(Option<Limits>);

impl Meter {
    pub fn new() -> Self {
        Self(Limits::of(std::process::id()))
    }

    pub fn counts_commitments(&self) -> bool {
        self.0.as_ref().and_then(Limits::uncommitted).is_some()
    }

    pub fn read(&self) -> Headroom {
        let (own, physical) = (process::own_memory(), self.0.as_ref().and_then(Limits::tightest));
        let mappable = [(Resource::As, own.address_space), (Resource::Data, own.data)]
            .map(|(resource, taken)| getrlimit(resource).current.map(|most| most.saturating_sub(taken)));
        let shared = [physical.as_ref().map(|limit| limit.headroom), self.0.as_ref().and_then(Limits::uncommitted)];
        let in_use = physical.map_or(0, |limit| limit.bytes.saturating_sub(limit.headroom));
        Headroom {
            bytes: mappable.into_iter().chain(shared).flatten().fold(UNLIMITED, u64::min),
            own_share: own.anonymous as f64 / in_use.max(own.anonymous).max(1) as f64,
        }
    }
}
