"""What a long job's recording costs on disk, and what `report` takes to read it.

    python benchmarks/recording.py [--memwhy PATH] [--simulate PATH]

The recordings come from memwhy-record's `simulate` example, which is built with cargo unless it is given. Times are CPU
times, the least of three runs.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent
CARGO_SIMULATE = ["cargo", "run", "--quiet", "--release", "-p", "memwhy-record", "--example", "simulate", "--"]
MB = 1e6
RUNS = 3


@dataclass
class Cost:
    written: int
    kept: int
    seconds: float
    memory: int


def resources(command: list[str]) -> tuple[float, int]:
    """CPU seconds and peak RSS."""
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def measure(memwhy: str, simulate: list[str], hours: float, ranks: int) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        said = subprocess.check_output([*simulate, str(hours), str(ranks), folder], cwd=ROOT, text=True)
        files = sorted(Path(folder).glob("*.memwhy"))
        seconds, memory = min(resources([memwhy, "report", *map(str, files)]) for _ in range(RUNS))
        cost = Cost(int(said.split()[0]), sum(file.stat().st_size for file in files), seconds, memory)
    print(
        f"{hours:5g} {ranks:9} {cost.written / MB:10.1f} {cost.kept / MB:8.1f} {seconds:9.2f} {memory / MB:10.0f}",
        flush=True,
    )
    return cost


def judge(what: str, figure: float, unit: str, target: float) -> None:
    print(f"{what:52} {figure:6.2f} {unit:2}  {'within' if figure <= target else 'OVER'} {target:g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--memwhy", default=shutil.which("memwhy"), help="default: the one on PATH")
    parser.add_argument("--simulate", help="the example, already built")
    arguments = parser.parse_args()
    if not arguments.memwhy:
        parser.error("memwhy is not on PATH; give --memwhy")
    simulate = [os.path.abspath(arguments.simulate)] if arguments.simulate else CARGO_SIMULATE

    print("hours processes written MB  kept MB  report s  report MB")
    jobs = [(1, 1), (7.2, 1), (72, 1), (720, 1), (72, 10)]
    hour, short, long, longer, wider = (measure(arguments.memwhy, simulate, *job) for job in jobs)
    print()
    judge("Written in a process's first hour, its densest", hour.written / MB, "MB", 5)
    judge("Written per process-hour over 72 hours", long.written / 72 / MB, "MB", 5)
    judge("Kept per process after 72 hours", long.kept / MB, "MB", 100)
    judge("report on that", long.seconds, "s", 1)
    growths = [("7.2 to 72 hours", short, long), ("72 to 720 hours", long, longer), ("1 to 10 processes", long, wider)]
    for name, small, large in growths:
        judge(f"report's time, from {name}", large.seconds / small.seconds, "x", 10)
        judge(f"report's memory, from {name}", large.memory / small.memory, "x", 10)


if __name__ == "__main__":
    main()
