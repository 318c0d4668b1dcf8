"""`memwhy fit` beside a plain search by doubling and bisection, whose answer is taken as the true one.

usage: fit.py SCRIPT ARG...

One argument has {} in it. The plain search cannot stop a program, so the script must end after a few steps. The limit is
whatever this runs under: a card, a cap or a cgroup. Without one, the plain search fills the machine.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable


def plain_search(command: list[str]) -> tuple[int, int]:
    """The largest size that fits, and the number of runs."""
    fitting, failing, runs = 0, 0, 0
    while failing != fitting + 1:
        size = (fitting + failing) // 2 if failing else max(1, 2 * fitting)
        words = [word.replace("{}", str(size)) for word in command]
        if subprocess.run([sys.executable, *words], capture_output=True).returncode == 0:
            fitting = size
        else:
            failing = size
        runs += 1
    return fitting, runs


def memwhy_fit(command: list[str]) -> tuple[int, int]:
    answer = json.loads(subprocess.run(["memwhy", "fit", "--json", *command], capture_output=True, check=True).stdout)
    return answer["largest"], len(answer["runs"])


def report(name: str, search: Callable[[list[str]], tuple[int, int]]) -> None:
    began = time.monotonic()
    largest, runs = search(sys.argv[1:])
    print(f"{name}: {largest}, in {runs} runs and {time.monotonic() - began:.0f} s", flush=True)


if len(sys.argv) < 3:
    sys.exit(__doc__)
print(*sys.argv[1:])
report("plain search", plain_search)
report("memwhy fit", memwhy_fit)
