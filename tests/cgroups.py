"""Memory cgroups below this process's own, so that a test can run out without filling the machine."""

import contextlib
import time
import uuid
from pathlib import Path

from support import MIB, machine_lacks


class Cgroup:
    def __init__(self, folder, is_v1):
        self.folder, self.is_v1 = folder, is_v1
        # The start of a command that runs in it.
        self.prefix = ["sh", "-c", f'echo $$ > {folder}/cgroup.procs && exec "$@"', "sh"]

    def as_container(self):
        """Like `prefix`, and the command sees this cgroup as the topmost."""
        top = "/sys/fs/cgroup/memory" if self.is_v1 else "/sys/fs/cgroup"
        return [*self.prefix, "unshare", "--mount", "sh", "-c", f'mount --bind {self.folder} {top} && exec "$@"', "sh"]

    def kills(self):
        words = (self.folder / ("memory.oom_control" if self.is_v1 else "memory.events")).read_text().split()
        return int(words[words.index("oom_kill") + 1])

    def peak_mib(self):
        return int((self.folder / ("memory.max_usage_in_bytes" if self.is_v1 else "memory.peak")).read_text()) // MIB


@contextlib.contextmanager
def limited_to(mib):
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers not in ("memory", ""):
            continue
        folder = Path(f"/sys/fs/cgroup/{controllers}{path}") / f"memwhy-test-{uuid.uuid4().hex}"
        limits = {"memory.limit_in_bytes": mib * MIB, "memory.swappiness": 0}
        limits = limits if controllers else {"memory.max": mib * MIB, "memory.swap.max": 0}
        try:
            if (folder.parent / "cgroup.procs").exists():
                folder.mkdir()
                for name, value in limits.items():
                    (folder / name).write_text(str(value))
                break
        except OSError:
            if folder.exists():
                folder.rmdir()
    else:
        machine_lacks("a memory cgroup that can be divided")
    try:
        yield Cgroup(folder, is_v1=bool(controllers))
    finally:
        while (folder / "cgroup.procs").read_text():
            time.sleep(0.1)
        folder.rmdir()
