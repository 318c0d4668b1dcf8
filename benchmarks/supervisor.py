"""What the supervisor costs while a job runs, and how long `run` takes to end after the program has.

    python benchmarks/supervisor.py [--memwhy PATH] [--seconds 120] [--workers 16] [--shared-gib 3]

Each job tells when it is about to exit. The supervisor's CPU time and peak RSS are read from /proc at that moment, so
they are those of watching; the end is timed separately.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

JOB = """
import os, sys, time
seconds, workers, shared, leak = float(sys.argv[1]), *map(int, sys.argv[2:])
table = b"1" * shared
deadline = time.monotonic() + seconds
def work():
    kept = []
    while time.monotonic() < deadline:
        kept.append(b"2" * leak)
        time.sleep(0.1)
for _ in range(workers):
    if os.fork() == 0:
        work()
        os._exit(0)
work()
for _ in range(workers):
    os.wait()
del table
print(flush=True)
sys.stdin.readline()
os._exit(0)
"""
MIB = 1 << 20


@dataclass
class Cost:
    core_share: float
    peak_bytes: int
    seconds_to_end: float


def cpu_seconds(pid: int) -> float:
    """Of all its threads, ended ones too."""
    process_clock = (~pid << 3) | 2
    return time.clock_gettime(process_clock)


def peak_resident(pid: int) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith("VmHWM:"))


def measure(memwhy: str, *job: float) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        command = [memwhy, "run", "-o", f"{folder}/job.memwhy", "--", sys.executable, "-c", JOB, *map(str, job)]
        began = time.monotonic()
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
            assert run.stdout
            if not run.stdout.readline():
                sys.exit("the job failed; is there memory enough for --shared-gib?")
            share, peak = cpu_seconds(run.pid) / (time.monotonic() - began), peak_resident(run.pid)
            ending = time.monotonic()
            run.communicate(b"\n")
        return Cost(share, peak, time.monotonic() - ending)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--memwhy", default=str(Path(sys.executable).parent / "memwhy"))
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--workers", type=int, default=16)
    parser.add_argument("--shared-gib", type=float, default=3)
    options = parser.parse_args()
    workers, shared = options.workers, int(options.shared_gib * (1 << 30))
    jobs = {
        "one process": (0, 100 * MIB, 0),
        f"{workers} workers sharing {options.shared_gib:g} GiB": (workers, shared, 0),
        "the same, each leaking 1.2 MiB a second": (workers, shared, MIB // 8),
    }
    print(f"{f'{options.seconds:g} s of':44}{'of a core':>10}{'peak RSS':>12}{'to end':>10}")
    for name, job in jobs.items():
        cost = measure(options.memwhy, options.seconds, *job)
        figures = f"{cost.core_share:10.2%}{cost.peak_bytes / MIB:8.1f} MiB{cost.seconds_to_end:8.2f} s"
        print(f"{name:44}{figures}", flush=True)


if __name__ == "__main__":
    main()
