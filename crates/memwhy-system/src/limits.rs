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

    /// The limit with the least headroom.
    pub fn tightest(&self) -> Option<Limit> {
        let meminfo = read_text(self.proc.join("meminfo")).ok()?;
        let total = field(&meminfo, "MemTotal")?;
        let headroom = field(&meminfo, "MemAvailable")? + field(&meminfo, "SwapFree").unwrap_or(0);
        let machine = Limit { kind: LimitKind::Machine as i32, bytes: total, headroom };
        let cgroups = self.cgroups.iter().filter_map(|cgroup| self.cgroup_limit(cgroup, total));
        cgroups.chain([machine]).min_by_key(|limit| limit.headroom)
    }

    pub fn lowest_cgroup_limit(&self) -> Option<u64> {
        let total = field(&read_text(self.proc.join("meminfo")).ok()?, "MemTotal")?;
        self.cgroups.iter().filter_map(|cgroup| Some(self.cgroup_limit(cgroup, total)?.bytes)).min()
    }

    fn cgroup_limit(&self, cgroup: &Path, machine_total: u64) -> Option<Limit> {
        let (limit, usage, prefix) = match self.kind {
            LimitKind::CgroupV1 => ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
            _ => ("memory.max", "memory.current", ""),
        };
        let number = |name: &str| read_text(cgroup.join(name)).ok()?.trim().parse::<u64>().ok();
        let bytes = number(limit).filter(|&bytes| bytes < machine_total)?;
        let stat = read_text(cgroup.join("memory.stat")).unwrap_or_default();
        let droppable: u64 =
            ["active_file", "inactive_file"].iter().filter_map(|list| field(&stat, &format!("{prefix}{list}"))).sum();
        let headroom = bytes.saturating_sub(number(usage)?.saturating_sub(droppable));
        Some(Limit { kind: self.kind as i32, bytes, headroom })
    }

    /// A count that rises when the out-of-memory killer strikes. A cgroup counts its members whichever limit
    /// they met, and leaves out the rest of the machine, so it is preferred.
    pub fn kills(&self) -> Option<u64> {
        let events = if self.kind == LimitKind::CgroupV1 { "memory.oom_control" } else { "memory.events" };
        let mut sources = self.cgroups.iter().map(|cgroup| cgroup.join(events)).chain([self.proc.join("vmstat")]);
        sources.find_map(|path| field(&read_text(path).ok()?, "oom_kill"))
    }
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
        assert_eq!(found, (Some(Limit { kind: LimitKind::CgroupV2 as i32, bytes: 5000, headroom: 1700 }), Some(2)));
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
        assert_eq!(found, (Some(Limit { kind: LimitKind::CgroupV1 as i32, bytes: 8000, headroom: 1000 }), Some(1)));
    }

    #[test]
    fn without_a_cgroup_the_machine_is_the_limit() {
        let machine = Limit { kind: LimitKind::Machine as i32, bytes: 1000 << 10, headroom: 900 << 10 };
        assert_eq!(limits(&[("proc/7/cgroup", "")]), (Some(machine), Some(70)));
    }
}
