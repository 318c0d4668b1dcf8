//! Finds each process's and each device's counterpart in the other run.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use memwhy_record::Device;
use memwhy_report::Moment;
use serde::Serialize;

use super::{Analysed, DevicePair, Member, is_notable};

pub(super) type Pair<'a> = (Option<Member<'a>>, Option<Member<'a>>);

/// Bytes are those of the host and the GPUs together, at the last look. A side without the process has `None`.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct ProcessChange {
    /// `rank 1`, or the process's name.
    pub name: String,
    pub before_pid: Option<u32>,
    pub after_pid: Option<u32>,
    pub before_bytes: Option<u64>,
    pub after_bytes: Option<u64>,
}

impl ProcessChange {
    pub(super) fn of(&(before, after): &Pair) -> Self {
        let name = |member: Member| match (member.described.rank, &member.described.name) {
            (Some(rank), _) => format!("rank {rank}"),
            (_, Some(name)) if member.observed.is_forked() => format!("{name}, forked"),
            (_, name) => name.clone().unwrap_or_else(|| "the program".to_owned()),
        };
        Self {
            name: after.or(before).map(name).unwrap_or_default(),
            before_pid: before.map(|member| member.described.pid),
            after_pid: after.map(|member| member.described.pid),
            before_bytes: before.map(|member| size(member, Moment::Last)),
            after_bytes: after.map(|member| size(member, Moment::Last)),
        }
    }
}

fn size(member: Member, moment: Moment) -> u64 {
    let ledgers = member.described.ledgers.iter().filter(|ledger| ledger.moment == moment);
    ledgers.fold(0, |sum, ledger| sum.saturating_add(ledger.total_bytes))
}

/// Ranks pair by number and the rest by size, since neither pids nor the order of starting repeat. The pair that
/// changed most comes first, or the largest if none changed.
pub(super) fn pair<'a>(before: &Analysed<'a>, after: &Analysed<'a>) -> Vec<Pair<'a>> {
    let [old, mut new] = [before, after].map(|run| {
        let mut members: Vec<Member> =
            run.members.iter().copied().filter(|&member| size(member, Moment::Last) > 0).collect();
        members.sort_by_key(|&member| (member.observed.is_forked(), Reverse(size(member, Moment::Last))));
        members
    });
    let mut pairs: Vec<Pair> = Vec::new();
    for member in old {
        let rank = member.described.rank;
        let same_rank = new.iter().position(|other| rank.is_some() && other.described.rank == rank);
        pairs.push((Some(member), same_rank.map(|at| new.remove(at))));
    }
    let mut rest = new.into_iter();
    pairs.iter_mut().filter(|pair| pair.1.is_none()).for_each(|pair| pair.1 = rest.next());
    pairs.extend(rest.map(|member| (None, Some(member))));
    pairs.sort_by_key(|&(before, after)| {
        Reverse(before.zip(after).map(|(before, after)| {
            let sizes = [Moment::Last, Moment::Peak].map(|moment| (size(before, moment), size(after, moment)));
            let changes = sizes.iter().filter(|&&(old, new)| is_notable(old, new)).map(|(old, new)| old.abs_diff(*new));
            (is_seen_alike(before, after), changes.max(), !after.observed.is_forked(), sizes[0].1)
        }))
    });
    pairs
}

/// A ledger from inside and one from outside have different rows for the same memory.
fn is_seen_alike(before: Member, after: Member) -> bool {
    before.observed.process.looks.is_empty() == after.observed.process.looks.is_empty()
}

pub(super) fn devices(before: Member, after: Member) -> Vec<DevicePair> {
    let [old, new] = [before, after]
        .map(|member| member.described.ledgers.iter().map(|ledger| ledger.device).collect::<BTreeSet<Device>>());
    let mut all: BTreeSet<Device> = old.union(&new).copied().collect();
    // A snapshot says nothing of the host, which is not to say that it took none.
    if [before, after].iter().any(|member| member.observed.run.recording.is_snapshot) {
        all.remove(&Device::HOST);
    }
    let only_gpu = |devices: &BTreeSet<Device>| {
        let mut gpus = devices.iter().copied().filter(|&device| device != Device::HOST);
        gpus.next().filter(|_| gpus.next().is_none())
    };
    // The same program may be given another card.
    let moved = only_gpu(&old).zip(only_gpu(&new)).map(|(before, after)| DevicePair { before, after });
    let in_place = all.into_iter().filter(|&device| device == Device::HOST || moved.is_none());
    in_place.map(|device| DevicePair { before: device, after: device }).chain(moved).collect()
}
