"""Times `memwhy report` beside `pickle.load` on a large snapshot: python benchmarks/snapshot.py [--megabytes 500]

The snapshot is a real one whose training steps are repeated. As in PyTorch's own, each event is a dictionary with numbers
and strings of its own, each allocation has its own list of frames, and the frames themselves are shared.
"""

import argparse
import gzip
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

REAL = Path(__file__).parents[1] / "tests/snapshots/leak.pickle.gz"
# It leaves at once, so that freeing the objects is not counted against it.
LOAD = "import os, pickle, sys; data = pickle.load(open(sys.argv[1], 'rb')); os._exit(0)"


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: float


def write_snapshot(path: Path, megabytes: int) -> None:
    real = gzip.decompress(REAL.read_bytes())
    snapshot = pickle.loads(real)
    trace: list[dict[str, Any]] = snapshot["device_traces"][0]
    # What the real run kept is left out of the repeats, so that the end state still fits the trace.
    kept: dict[int, dict[str, Any]] = {}
    for event in trace:
        if event["action"] == "alloc":
            kept[event["addr"]] = event
        elif event["action"] == "free_completed":
            del kept[event["addr"]]
    lasting = {id(event) for event in kept.values()}
    steps = [event for event in trace if id(event) not in lasting and event["action"] != "segment_alloc"]

    def repeat(number: int) -> list[dict[str, Any]]:
        lists = {id(event["frames"]): list(event["frames"]) for event in steps}
        return [
            {
                **event,
                "frames": lists[id(event["frames"])],
                "time_us": event["time_us"] + number * 1_000_000,
                "compile_context": "".join([*event["compile_context"]]),
            }
            for event in steps
        ]

    def size_with(repeats: int) -> int:
        return len(pickle.dumps([snapshot, *map(repeat, range(repeats))], 4))

    repeats = round(megabytes * 1e6 / (size_with(3) - size_with(2)))
    snapshot["device_traces"][0] = trace + [event for number in range(repeats) for event in repeat(number)]
    with path.open("wb") as file:
        pickle.dump(snapshot, file, 4)


def measure(*command: str) -> Cost:
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed")
    return Cost(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--runs", type=int, default=3, help="the best of these counts")
    parser.add_argument("--memwhy", default=shutil.which("memwhy") or str(Path(sys.executable).with_name("memwhy")))
    parser.add_argument("--write", type=Path, metavar="FILE", help="only write the snapshot")
    arguments = parser.parse_args()
    if arguments.write:
        return write_snapshot(arguments.write, arguments.megabytes)
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "snapshot.pickle")
        # In a process of its own, since a child's peak starts from its parent's size.
        subprocess.run([sys.executable, __file__, "--megabytes", str(arguments.megabytes), "--write", path], check=True)
        print(f"a snapshot of {os.path.getsize(path) / 1e6:.0f} MB, best of {arguments.runs}")
        commands = {
            "pickle.load": [sys.executable, "-c", LOAD, path],
            "memwhy report": [arguments.memwhy, "report", path],
        }
        rounds = [[measure(*command) for command in commands.values()] for _ in range(arguments.runs)]
    load, report = (Cost(*map(min, zip(*costs, strict=True))) for costs in zip(*rounds, strict=True))
    for name, cost in zip(commands, (load, report), strict=True):
        print(f"{name:14} {cost.seconds:6.2f} s {cost.cpu_seconds:6.2f} s of CPU {cost.peak_mib:6.0f} MiB at most")
    speed, share = load.cpu_seconds / report.cpu_seconds, report.peak_mib / load.peak_mib
    print(f"memwhy is {speed:.1f} times as fast by CPU time (target: 3), in {share:.0%} of the memory (target: 50%)")


if __name__ == "__main__":
    main()
