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
print(json.dumps([min(race(*job) for _ in range(4)) for job in json.loads(sys.argv[2])]))
"""

if __name__ == "__main__":
    counts = [count for count in (1, 2, 4, 8, 12) if count <= len(os.sched_getaffinity(0))]
    jobs = [(name, (count, *shape)) for name, shape in KINDS.items() for count in counts]
    with tempfile.TemporaryDirectory() as folder:
        library, source = f"{folder}/libthreads.so", Path(__file__).with_name("threads.c")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-pthread", source, "-o", library], check=True)
        program = [sys.executable, "-c", SUBJECT, library, json.dumps([job for _, job in jobs])]
        prefixes = [[], ["memwhy", "run", "--quiet", "-o", f"{folder}/run.memwhy", "--"]]
        bare, observed = (json.loads(subprocess.check_output([*prefix, *program])) for prefix in prefixes)
    print("blocks threads   bare ns  added ns")
    for (name, (count, rounds, *_)), without, within in zip(jobs, bare, observed, strict=True):
        print(f"{name:6} {count:7} {1e9 * without / rounds:9.1f} {1e9 * (within - without) / rounds:9.1f}")
