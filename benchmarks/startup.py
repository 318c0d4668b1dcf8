"""What memwhy adds to a program that only imports torch: start-up, the last look and the verdict.

    python benchmarks/startup.py

The two commands take turns, and their median wall times are compared. It also times the line that memwhy's installation adds to
the start of every Python, with MEMWHY_DIR unset.
"""

import site
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
import timeit

ROUNDS = 11


def wall_seconds(command: list[str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True, stderr=subprocess.DEVNULL)
    return time.perf_counter() - began


def resident_after_import(prefix: list[str]) -> int:
    source = "import time, torch; time.sleep(1); print(open('/proc/self/statm').read().split()[1])"
    return int(subprocess.check_output([*prefix, sys.executable, "-c", source], stderr=subprocess.DEVNULL)) * 4096


def idle_start_seconds() -> float:
    packages = sysconfig.get_path("purelib")
    return statistics.median(
        timeit.repeat(lambda: site.addpackage(packages, "memwhy.pth", set()), number=1, repeat=101)
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        prefix, program = ["memwhy", "run", "-o", f"{folder}/run.memwhy", "--"], [sys.executable, "-c", "import torch"]
        rounds = [(wall_seconds(program), wall_seconds(prefix + program)) for _ in range(ROUNDS)]
        added = resident_after_import(prefix) - resident_after_import([])
    bare, observed = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"import torch: {bare:.2f} s bare, {observed:.2f} s under memwhy, {observed / bare - 1:.0%} more")
    print(f"RSS after the import: {added / (1 << 20):.1f} MiB more")
    print(f"memwhy.pth, with MEMWHY_DIR unset: {idle_start_seconds() * 1e3:.2f} ms")
