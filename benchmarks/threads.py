"""Whether threads wait for each other in the hooks: the time added to each allocation, as more threads allocate at once.

    python benchmarks/threads.py

The threads do nothing but allocate, fill and free. Without contention, the added time does not rise with their number.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

# Allocations by each thread, and the range of sizes. Small blocks are sampled; large ones are all tracked.
KINDS = {"small": (6_000_000, 16, 1024), "large": (20_000, 128 << 10, 512 << 10)}
SUBJECT = """
import ctypes, json, sys
race = ctypes.CDLL(sys.argv[1]).race
race.restype, race.argtypes = ctypes.c_double, [ctypes.c_int] + [ctypes.c_long] * 3
print(json.dumps([min(race(*job) for _ in range(2)) for job in json.loads(sys.argv[2])]))
"""

if __name__ == "__main__":
    counts = [count for count in (1, 2, 4, 8, 12) if count <= len(os.sched_getaffinity(0))]
    jobs = [(name, (count, *shape)) for name, shape in KINDS.items() for count in counts]
    with tempfile.TemporaryDirectory() as folder:
        library, source = f"{folder}/libthreads.so", Path(__file__).with_name("threads.c")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-pthread", source, "-o", library], check=True)
        program = [sys.executable, "-c", SUBJECT, library, json.dumps([job for _, job in jobs])]
        prefixes = [[], ["memwhy", "run", "--quiet", "-o", f"{folder}/run.memwhy", "--"]]
        # With these, malloc keeps its pages, so the threads do not wait for each other in the kernel either.
        keeping = {**os.environ, "MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(1 << 24)}
        runs = [json.loads(subprocess.check_output([*prefix, *program], env=keeping)) for prefix in prefixes * 3]
    bare, observed = ([min(times) for times in zip(*runs[first::2], strict=True)] for first in (0, 1))
    print("blocks threads   bare ns  added ns")
    for (name, (count, rounds, *_)), without, within in zip(jobs, bare, observed, strict=True):
        print(f"{name:6} {count:7} {1e9 * without / rounds:9.1f} {1e9 * (within - without) / rounds:9.1f}")
