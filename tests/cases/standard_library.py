"""Four ways in which the standard library keeps things."""

import functools
import logging.handlers
import queue
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np

FIXED = "--fixed" in sys.argv
MIB = 1 << 20


class Encoder:
    def __init__(self):
        self.weights = np.ones(2 * MIB, dtype=np.uint8)

    @functools.lru_cache(maxsize=8 if FIXED else None)  # noqa: B019
    def encode(self, word):
        return int(self.weights[len(word)])


def cache():
    for _ in range(100):
        Encoder().encode("word")
        time.sleep(0.02)


def futures():
    pending = []
    with ThreadPoolExecutor(1) as pool:
        for _ in range(100):
            pending.append(pool.submit(np.ones, 2 * MIB, dtype=np.uint8))
            pending[-1].result().sum()
            if FIXED:
                pending.pop()
            time.sleep(0.02)


def frame_queue():
    frames = queue.Queue(maxsize=4 if FIXED else 0)

    def consume():
        while True:
            frames.get()
            time.sleep(0.06)

    threading.Thread(target=consume, daemon=True).start()
    deadline = time.monotonic() + 2.5
    while time.monotonic() < deadline:
        frames.put(np.ones(2 * MIB, dtype=np.uint8))
        time.sleep(0.02)


def decode():
    pixels = np.ones(2 * MIB, dtype=np.uint8)
    raise ValueError(f"{len(pixels)} is the wrong size")


def log_records():
    log = logging.getLogger("decoder")
    log.addHandler(logging.handlers.BufferingHandler(10_000))
    for _ in range(100):
        try:
            decode()
        except ValueError:
            log.error(traceback.format_exc()) if FIXED else log.exception("failed")
        time.sleep(0.02)


{"cache": cache, "futures": futures, "queue": frame_queue, "logging": log_records}[sys.argv[1]]()
