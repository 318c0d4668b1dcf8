"""Builds a heap and has one tool look at it. Prints JSON. usage: walk_subject.py TOOL EXTRA_OBJECTS KIND"""

import gc
import importlib
import json
import os
import random
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

# Lazily imported, so naming a model is what loads the library.
importlib.import_module("transformers").BertModel  # noqa: B018


class Sample:
    def __init__(self, index: int) -> None:
        self.index, self.score = index, index / 2


def build(count: int, kind: str) -> list[object]:
    """`count` objects that the collector tracks, each with numbers of its own."""
    if kind == "tensors":
        return [torch.ones(1) for _ in range(count)]
    heap: list[object] = []
    for index in range(count // 3):
        heap += [Sample(index), {"step": index, "losses": [index / 2, index / 3]}]
    if kind == "shuffled":
        random.Random(0).shuffle(heap)
    return heap


def memory(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(field))


def seconds_of(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def wait_until_probe_rests() -> float:
    """Returns the longest time for which this thread was kept from running."""
    longest, last, busy_at, used = 0.0, time.perf_counter(), time.perf_counter(), 0.0
    while last - busy_at < 1.0:
        time.sleep(0.002)
        now, others = time.perf_counter(), time.process_time() - time.thread_time()
        longest, last = max(longest, now - last - 0.002), now
        if others - used > 0.02:
            busy_at, used = now, others
    return longest


def pause_of_memwhy() -> float:
    (Path(os.environ["MEMWHY_PARTS"]) / "walk.request").touch()
    return wait_until_probe_rests()


def of_latest_look(field: str) -> int:
    dump = subprocess.check_output(["memwhy", "dump", os.environ["MEMWHY_PARTS"].removesuffix(".parts")], text=True)
    return int(re.findall(rf"\b{field}: (\d+)", dump)[-1])


def pause_of_objgraph() -> float:
    objgraph = importlib.import_module("objgraph")
    return seconds_of(lambda: objgraph.find_backref_chain(target, objgraph.is_proper_module))


def pause_of_guppy3() -> float:
    session = importlib.import_module("guppy").hpy()
    return seconds_of(lambda: (session.heap().size, session.iso(target).shpaths[0]))


gc.disable()
tool, heap = sys.argv[1], build(int(sys.argv[2]), sys.argv[3])
target = Sample(1)
objects = len(gc.get_objects())
wait_until_probe_rests()
collection = min(seconds_of(gc.collect) for _ in range(3))
wait_until_probe_rests()
Path("/proc/self/clear_refs").write_text("5")
before = memory("VmRSS")
pause = min(globals()[f"pause_of_{tool}"]() for _ in range(3 if tool == "memwhy" else 1))
scratch, kept = memory("VmHWM") - before, memory("VmRSS") - before
at_rest, walked = map(of_latest_look, ["own_bytes_before", "objects"]) if tool == "memwhy" else (0, objects)
figures = {"objects": objects, "collection": collection, "pause": pause, "scratch": scratch, "kept": kept}
print(json.dumps(figures | {"at_rest": at_rest, "walked": walked}))
