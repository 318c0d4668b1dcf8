//! Which process is which rank, from what launchers put in the environment. Workers inherit all of it, and are no ranks.

use memwhy_record::{ProbeStart, Process, Recording};

fn has_own_rank(probe: &ProbeStart) -> bool {
    probe.rank.or(probe.local_rank).is_some()
}

fn children<'a>(recording: &'a Recording, process: &'a Process) -> impl Iterator<Item = &'a ProbeStart> {
    recording.processes.iter().filter(|child| child.parent_pid == process.pid).filter_map(|child| child.probe.as_ref())
}

/// Lightning's first process is rank 0 of its node and starts the others, which get `LOCAL_RANK` from 1 on. Gives the
/// first of those.
fn first_peer<'a>(recording: &'a Recording, process: &'a Process) -> Option<&'a ProbeStart> {
    let first = children(recording, process).find(|child| has_own_rank(child))?;
    (!has_own_rank(process.probe.as_ref()?) && first.rank.is_none() && first.local_rank > Some(0)).then_some(first)
}

fn as_given(recording: &Recording, process: &Process) -> Option<u32> {
    let probe = process.probe.as_ref()?;
    let from_local = |node: Option<u32>, local: u32| {
        let highest = recording.processes.iter().filter_map(|other| other.probe.as_ref()?.local_rank).max()?;
        node.unwrap_or(0).checked_mul(highest.checked_add(1)?)?.checked_add(local)
    };
    // `srun torchrun` makes the launcher a task.
    let as_task =
        || probe.slurm_task.filter(|_| !children(recording, process).any(|it| !it.forked && it.rank.is_some()));
    probe
        .rank
        .or_else(|| from_local(probe.node_rank, probe.local_rank?))
        .or_else(|| from_local(first_peer(recording, process)?.node_rank, 0))
        .or_else(as_task)
}

pub fn of(recording: &Recording, process: &Process) -> Option<u32> {
    let parent = recording.processes.iter().find(|other| other.pid == process.parent_pid);
    let variables = |it: &Process| it.probe.as_ref().map(|probe| (probe.rank, probe.local_rank, probe.slurm_task));
    let is_inherited = |rank| {
        parent
            .is_some_and(|parent| variables(parent) == variables(process) || as_given(recording, parent) == Some(rank))
    };
    as_given(recording, process).filter(|&rank| !is_inherited(rank))
}
