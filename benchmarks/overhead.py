"""What a tool costs a workload's loop, as a ratio to the bare run.

usage: overhead.py WORKLOAD.py 'PREFIX' ['PREFIX'...] [--rounds N] [--steps N] [--gpu]
  e.g. overhead.py small_ops.py python 'memwhy run --quiet' 'python -m memray run -q -f -o m.bin'

On a shared machine two runs in a row differ by 15%. So all contenders run at once on one core,
where they meet the same noise, and their CPU times (all threads) are compared. That leaves out
time spent blocked, lock contention and a supervisor's own time: measure those apart.
With --gpu they take turns, step by step, and wall times are compared.
The prefix 'python' shows the method's own error.
"""

import argparse
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("workload", type=os.path.abspath)
parser.add_argument("prefixes", nargs="+")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--steps")
parser.add_argument("--gpu", action="store_true")
options = parser.parse_args()


def start(prefix: str, folder: str) -> subprocess.Popen[str]:
    cores = sorted(os.sched_getaffinity(0))[-2 if options.gpu else -1 :]
    command = ["taskset", "-c", ",".join(map(str, cores)), *shlex.split(prefix), options.workload]
    env = {**os.environ, "OMP_NUM_THREADS": "1", "PACING": "every-step" if options.gpu else "start"}
    steps = [options.steps] if options.steps else []
    return subprocess.Popen(
        command + steps, cwd=folder, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def listen(run: subprocess.Popen[str]) -> re.Match[str] | None:
    """Wait until the contender is ready for more (None) or has its result."""
    for line in run.stdout or []:
        if line == "ready\n":
            return None
        if result := re.match(r"wall=(\S+) cpu=(\S+) loss=(\S+)", line):
            return result
    sys.exit(f"no result from {run.args!r}")


def advance(runs: list[subprocess.Popen[str]]) -> list[re.Match[str] | None]:
    for run in runs:
        print(file=run.stdin, flush=True)
    return [listen(run) for run in runs]


def race(folder: str) -> list[tuple[float, str]]:
    runs = [start(prefix, folder) for prefix in (sys.executable, *options.prefixes)]
    results = [listen(run) for run in runs]
    while not all(results):
        results = [advance([run])[0] for run in runs] if options.gpu else advance(runs)
    for run in runs:
        run.communicate()
    return [(float(result[1 if options.gpu else 2]), result[3]) for result in results if result]


ratios: list[list[float]] = [[] for _ in options.prefixes]
for _ in range(options.rounds):
    with tempfile.TemporaryDirectory() as scratch:
        (bare, bare_loss), *others = race(scratch)
    for prefix, column, (seconds, loss) in zip(options.prefixes, ratios, others, strict=True):
        if loss != bare_loss and not options.gpu:
            sys.exit(f"'{prefix}' changed the result: loss {loss}, bare {bare_loss}")
        column.append(seconds / bare)
    print("round:", *(f"{column[-1]:.3f}x" for column in ratios), file=sys.stderr)
for prefix, column in zip(options.prefixes, ratios, strict=True):
    print(f"{statistics.median(column):.3f}x (from {min(column):.3f} to {max(column):.3f})  {prefix}")
