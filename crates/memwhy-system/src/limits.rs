//! How much memory a process may still take, and whether the kernel has killed for lack of it.

use std::path::{Path, PathBuf};

use memwhy_record::{Limit, LimitKind};

use crate::{field, read_text};

/// The machine and the memory cgroups above one process.
#[derive(Clone, Debug, PartialEq)]
pub struct Limits {
    proc: PathBuf,
    kind: LimitKind,
    /// The process's own cgroup first.
    cgroups: Vec<PathBuf>,
}

impl Limits {
    pub fn of(pid: u32) -> Option<Self> {
        Self::under(Path::new("/proc"), pid)
    }

    /// `proc` is where procfs is mounted.
    pub fn under(proc: &Path, pid: u32) -> Option<Self> {
        if !proc.join(pid.to_string()).exists() {
            return None;
        }
        let memberships = read_text(proc.join(format!("{pid}/cgroup"))).unwrap_or_default();
        let mounts = read_text(proc.join("self/mountinfo")).unwrap_or_default();
        let found = [LimitKind::CgroupV1, LimitKind::CgroupV2]
            .into_iter()
            .find_map(|kind| Some((kind, find_cgroups(kind, &memberships, &mounts)?)));
        let (kind, cgroups) = found.unwrap_or((LimitKind::Machine, Vec::new()));
        Some(Self { proc: proc.to_owned(), kind, cgroups })
    }

    /// With only the cgroup at the top of the mount, which in a container is the container's.
    pub fn outermost(&self) -> Self {
        Self { cgroups: self.cgroups.last().cloned().into_iter().collect(), ..self.clone() }
    }

    /// The limit with the least headroom.
    pub fn tightest(&self) -> Option<Limit> {
        self.tightest_given(true)
    }

    /// Likewise, for a job that must not swap.
    pub fn tightest_in_ram(&self) -> Option<Limit> {
        self.tightest_given(false)
    }

    fn tightest_given(&self, may_swap: bool) -> Option<Limit> {
        let meminfo = read_text(self.proc.join("meminfo")).ok()?;
        let total = field(&meminfo, "MemTotal")?;
        let swap_free = field(&meminfo, "SwapFree").filter(|_| may_swap).unwrap_or(0);
        let headroom = field(&meminfo, "MemAvailable")? + swap_free;
        let machine = Limit { kind: LimitKind::Machine as i32, bytes: total, headroom, ..Limit::default() };
        let cgroups = self.cgroups.iter().filter_map(|cgroup| self.cgroup_limit(cgroup, total, swap_free));
        cgroups.chain([machine]).min_by_key(|limit| limit.headroom)
    }

    /// The RAM that can still be taken, whatever the cgroups allow.
    pub fn available_on_machine(&self) -> Option<u64> {
        field(&read_text(self.proc.join("meminfo")).ok()?, "MemAvailable")
    }

    pub fn lowest_cgroup_limit(&self) -> Option<u64> {
        let total = field(&read_text(self.proc.join("meminfo")).ok()?, "MemTotal")?;
        self.cgroups.iter().filter_map(|cgroup| Some(self.cgroup_limit(cgroup, total, 0)?.bytes)).min()
    }

    /// What may still be mapped on a machine that promises no more memory than it has.
    pub fn uncommitted(&self) -> Option<u64> {
        read_text(self.proc.join("sys/vm/overcommit_memory")).ok().filter(|mode| mode.trim() == "2")?;
        let meminfo = read_text(self.proc.join("meminfo")).ok()?;
        Some(field(&meminfo, "CommitLimit")?.saturating_sub(field(&meminfo, "Committed_AS")?))
    }

    fn cgroup_limit(&self, cgroup: &Path, machine_total: u64, swap_free: u64) -> Option<Limit> {
        let is_v1 = self.kind == LimitKind::CgroupV1;
        let limit = |name| number(cgroup, name).filter(|&bytes| bytes < machine_total);
        let (hard, soft) =
            if is_v1 { (limit("memory.limit_in_bytes"), None) } else { (limit("memory.max"), limit("memory.high")) };
        let bytes = hard.into_iter().chain(soft).min()?;
        let stat = read_text(cgroup.join("memory.stat")).unwrap_or_default();
        let (usage, droppable): (_, &[&str]) = match is_v1 {
            true => ("memory.usage_in_bytes", &["total_active_file", "total_inactive_file"]),
            false => ("memory.current", &["active_file", "inactive_file", "slab_reclaimable"]),
        };
        let usage = number(cgroup, usage)?;
        let in_memory =
            bytes.saturating_sub(usage.saturating_sub(droppable.iter().filter_map(|it| field(&stat, it)).sum()));
        let in_swap =
            if swap_free == 0 { 0 } else { self.swap_left(cgroup, bytes.saturating_sub(usage)).min(swap_free) };
        Some(Limit {
            kind: self.kind as i32,
            bytes,
            headroom: in_memory + in_swap,
            throttles: Some(bytes) != hard,
            kills_group: !is_v1 && self.cgroups.iter().any(|each| number(each, "memory.oom.group") == Some(1)),
        })
    }

    /// What the cgroups allow. `unused` is what `cgroup` has left of its limit on memory alone.
    fn swap_left(&self, cgroup: &Path, unused: u64) -> u64 {
        let left = |cgroup: &Path, limit, usage| Some(number(cgroup, limit)?.saturating_sub(number(cgroup, usage)?));
        let allowed = match self.kind {
            LimitKind::CgroupV1 if number(&self.cgroups[0], "memory.swappiness") == Some(0) => Some(0),
            // This limit is on memory and swap together.
            LimitKind::CgroupV1 => left(cgroup, "memory.memsw.limit_in_bytes", "memory.memsw.usage_in_bytes")
                .map(|both| both.saturating_sub(unused)),
            _ => self.cgroups.iter().filter_map(|each| left(each, "memory.swap.max", "memory.swap.current")).min(),
        };
        allowed.unwrap_or(u64::MAX)
    }

    /// A count that rises when the out-of-memory killer strikes. A cgroup counts its members whichever limit
    /// they met, and leaves out the rest of the machine, so it is preferred.
    pub fn kills(&self) -> Option<u64> {
        let events = if self.kind == LimitKind::CgroupV1 { "memory.oom_control" } else { "memory.events" };
        let mut sources = self.cgroups.iter().map(|cgroup| cgroup.join(events)).chain([self.proc.join("vmstat")]);
        sources.find_map(|path| field(&read_text(path).ok()?, "oom_kill"))
    }
}

/// `None` for `max`, too.
fn number(cgroup: &Path, file: &str) -> Option<u64> {
    read_text(cgroup.join(file)).ok()?.trim().parse().ok()
}

fn find_cgroups(kind: LimitKind, memberships: &str, mounts: &str) -> Option<Vec<PathBuf>> {
    let names_memory = |list: &str| list.split(',').any(|name| name == "memory");
    let v1 = kind == LimitKind::CgroupV1;
    let path = memberships.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        (if v1 { names_memory(controllers) } else { controllers.is_empty() }).then_some(path)
    })?;
    mounts.lines().find_map(|line| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let (mount, filesystem): (Vec<_>, Vec<_>) = (mount.split(' ').collect(), filesystem.split(' ').collect());
        let wanted =
            if v1 { filesystem[0] == "cgroup" && names_memory(filesystem.get(2)?) } else { filesystem[0] == "cgroup2" };
        // In a container the mount's root is the container's own cgroup.
        let inside = Path::new(path).strip_prefix(mount.get(3)?).ok().filter(|_| wanted)?;
        let top = Path::new(mount.get(4)?);
        Some(inside.ancestors().map(|cgroup| top.join(cgroup)).collect())
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn limits(files: &[(&str, &str)]) -> (Option<Limit>, Option<u64>) {
        let root = tempfile::tempdir().unwrap();
        let machine = [("proc/meminfo", "MemTotal: 1000 kB\nMemAvailable: 900 kB\n"), ("proc/vmstat", "oom_kill 70\n")];
        for (name, text) in machine.iter().chain(files) {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text.replace("ROOT", root.path().to_str().unwrap())).unwrap();
        }
        let limits = Limits::under(&root.path().join("proc"), 7).unwrap();
        (limits.tightest(), limits.kills())
    }

    #[test]
    fn a_version_2_limit_may_sit_on_a_parent_cgroup() {
        let found = limits(&[
            ("proc/7/cgroup", "0::/job/step\n"),
            ("proc/self/mountinfo", "30 20 0:26 / ROOT/cg rw - cgroup2 cgroup2 rw\n"),
            ("cg/job/step/memory.max", "max\n"),
            ("cg/job/step/memory.events", "oom 5\noom_kill 2\noom_group_kill 0\n"),
            ("cg/job/memory.max", "5000\n"),
            ("cg/job/memory.current", "4500\n"),
            ("cg/job/memory.stat", "inactive_file 1000\nactive_file 200\n"),
        ]);
        assert_eq!(
            found,
            (
                Some(Limit { kind: LimitKind::CgroupV2 as i32, bytes: 5000, headroom: 1700, ..Limit::default() }),
                Some(2)
            )
        );
    }

    #[test]
    fn a_version_1_container_sees_its_cgroup_as_the_root() {
        let found = limits(&[
            ("proc/7/cgroup", "4:memory:/docker/abc\n0::/\n"),
            ("proc/self/mountinfo", "30 20 0:26 /docker/abc ROOT/cg rw - cgroup cgroup rw,memory\n"),
            ("cg/memory.limit_in_bytes", "8000\n"),
            ("cg/memory.usage_in_bytes", "7000\n"),
            ("cg/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 1\n"),
        ]);
        assert_eq!(
            found,
            (
                Some(Limit { kind: LimitKind::CgroupV1 as i32, bytes: 8000, headroom: 1000, ..Limit::default() }),
                Some(1)
            )
        );
    }

    /// A version 2 cgroup with 4500 of its 5000 bytes used, and these files besides.
    fn in_version_2(files: &[(&str, &str)]) -> Limit {
        let cgroup = [
            ("proc/7/cgroup", "0::/job\n"),
            ("proc/self/mountinfo", "30 20 0:26 / ROOT/cg rw - cgroup2 cgroup2 rw\n"),
            ("cg/job/memory.max", "5000\n"),
            ("cg/job/memory.current", "4500\n"),
        ];
        limits(&[&cgroup, files].concat()).0.unwrap()
    }

    const WITH_SWAP: (&str, &str) = ("proc/meminfo", "MemTotal: 1000 kB\nMemAvailable: 900 kB\nSwapFree: 2 kB\n");

    #[test]
    fn the_kernels_caches_of_files_count_as_free() {
        let stat = ("cg/job/memory.stat", "slab_reclaimable 700\nslab_unreclaimable 90\n");
        assert_eq!(in_version_2(&[stat]).headroom, 1200);
    }

    #[test]
    fn swap_counts_as_far_as_the_cgroup_and_the_machine_both_allow() {
        let allowing = |bytes| [WITH_SWAP, ("cg/job/memory.swap.max", bytes), ("cg/job/memory.swap.current", "100")];
        assert_eq!(["0", "400", "max"].map(|bytes| in_version_2(&allowing(bytes)).headroom), [500, 800, 2548]);
    }

    #[test]
    fn version_1_limits_memory_and_swap_together() {
        let found = limits(&[
            WITH_SWAP,
            ("proc/7/cgroup", "4:memory:/\n"),
            ("proc/self/mountinfo", "30 20 0:26 / ROOT/cg rw - cgroup cgroup rw,memory\n"),
            ("cg/memory.limit_in_bytes", "8000"),
            ("cg/memory.usage_in_bytes", "7000"),
            ("cg/memory.memsw.limit_in_bytes", "9000"),
            ("cg/memory.memsw.usage_in_bytes", "7300"),
        ]);
        assert_eq!(found.0.unwrap().headroom, 1700);
    }

    #[test]
    fn a_lower_limit_that_only_throttles_is_the_one_that_is_met() {
        let limit = in_version_2(&[("cg/job/memory.high", "4600\n"), ("cg/job/memory.oom.group", "1\n")]);
        assert_eq!((limit.bytes, limit.headroom, limit.throttles, limit.kills_group), (4600, 100, true, true));
    }

    #[test]
    fn an_old_kernel_has_no_count_of_kills() {
        assert_eq!(limits(&[("proc/7/cgroup", ""), ("proc/vmstat", "pgfault 3\n")]).1, None);
    }

    #[test]
    fn without_a_cgroup_the_machine_is_the_limit() {
        let machine =
            Limit { kind: LimitKind::Machine as i32, bytes: 1000 << 10, headroom: 900 << 10, ..Limit::default() };
        assert_eq!(limits(&[("proc/7/cgroup", "")]), (Some(machine), Some(70)));
    }
}
