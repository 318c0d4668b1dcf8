"""What `memwhy attach` costs a training loop, while it is there and after it has left.

    python benchmarks/attach.py

Three copies of small_ops.py share one core, as in overhead.py: one bare, one attached to, and one that memwhy has left.
"""

import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROUNDS = 3
# A process takes the probe only while it runs Python code, so this one waits for its start in a loop.
WAITING = """
import builtins, os, runpy, sys, time
def wait(prompt):
    print(prompt, end="", flush=True)
    while not os.path.exists("go"):
        time.sleep(0.01)
builtins.input = wait
sys.path.insert(0, os.path.dirname(script := sys.argv.pop()))
runpy.run_path(script, run_name="__main__")
"""


def start_loop(folder: str) -> subprocess.Popen[str]:
    core, script = str(max(os.sched_getaffinity(0))), Path(__file__).resolve().with_name("small_ops.py")
    command = ["taskset", "-c", core, sys.executable, "-c", WAITING, str(script)]
    env = {**os.environ, "OMP_NUM_THREADS": "1", "PACING": "start"}
    loop = subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True)
    assert loop.stdout
    assert loop.stdout.readline() == "ready\n"
    return loop


def attach(loop: subprocess.Popen[str], folder: str) -> subprocess.Popen[str]:
    """Returns once the holders have been listed."""
    command = ["memwhy", "attach", "-o", f"{loop.pid}.memwhy", str(loop.pid)]
    memwhy = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    assert any("Following" in line for line in memwhy.stderr or [])
    return memwhy


def race(folder: str) -> list[float]:
    _, attached, left = loops = [start_loop(folder) for _ in range(3)]
    staying, leaving = attach(attached, folder), attach(left, folder)
    leaving.send_signal(signal.SIGINT)
    leaving.communicate()
    Path(folder, "go").touch()
    seconds = [float(re.findall(r"cpu=(\S+)", loop.communicate()[0])[0]) for loop in loops]
    staying.communicate()
    return [each / seconds[0] for each in seconds[1:]]


if __name__ == "__main__":
    rounds = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as scratch:
            rounds.append(race(scratch))
    for name, ratios in zip(["attached", "after leaving"], zip(*rounds, strict=True), strict=True):
        print(f"{statistics.median(ratios):.3f}x (from {min(ratios):.3f} to {max(ratios):.3f})  {name}")
