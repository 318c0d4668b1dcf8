"""What one look at the heap costs memwhy, objgraph and guppy3, beside `gc.collect()` on the same heap.

    python benchmarks/walk.py [--quick]

Every heap has torch and transformers imported. memwhy's pause is the longest stall that a sleeping thread sees, the least
of three looks; the others are timed finding one path to one object. Memory is the rise of the peak RSS,
for each object walked: those that the collector tracks, and the plain tuples, storages and so on that it does not.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

SUBJECT = Path(__file__).with_name("walk_subject.py")
MIB = 1 << 20
HEAPS = [(0, "records"), (10**6, "records"), (10**7, "records"), (10**7, "shuffled")]
TENSORS = [(10**5, "tensors"), (10**6, "tensors")]


def measure(tool: str, count: int, kind: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        prefix = ["memwhy", "run", "--quiet", "-o", f"{folder}/walk.memwhy", "--"] if tool == "memwhy" else []
        result = json.loads(subprocess.check_output([*prefix, sys.executable, SUBJECT, tool, str(count), kind]))
    print(
        f"{tool:9} {count:10,} {kind:9} {result['objects']:10,} {result['walked']:10,}"
        f" {result['collection']:6.2f} {result['pause']:7.2f}"
        f" {result['pause'] / result['collection']:6.2f}x {result['scratch'] / result['walked']:9.0f}"
        f" {result['kept'] / MIB:9.1f} {result['at_rest'] / MIB:12.1f}",
        flush=True,
    )


if __name__ == "__main__":
    print("tool           added kind         tracked     walked   gc s pause s  ratio  B/object  kept MiB  at rest MiB")
    for heap in HEAPS[:2] if "--quick" in sys.argv else HEAPS + TENSORS:
        measure("memwhy", *heap)
    for tool in ("objgraph", "guppy3"):
        for heap in HEAPS[:2]:
            measure(tool, *heap)
