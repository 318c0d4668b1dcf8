"""Objects that stay because they were registered or linked somewhere, and never taken out."""

import asyncio
import atexit
import gc
import logging
import sys
import time

import numpy as np

FIXED = "--fixed" in sys.argv
MIB = 1 << 20


class Trial:
    def __init__(self):
        self.weights = np.ones(2 * MIB, dtype=np.uint8)
        atexit.register(self.close)

    def close(self):
        atexit.unregister(self.close)


def trials():
    for _ in range(100):
        trial = Trial()
        time.sleep(0.02)
        if FIXED:
            trial.close()


def convert(logger):
    table = np.ones(2 * MIB, dtype=np.uint8)
    handler = logging.StreamHandler()
    handler.addFilter(lambda record: len(table) > 0)
    logger.addHandler(handler)
    time.sleep(0.02)
    if FIXED:
        logger.removeHandler(handler)


def handlers():
    logger = logging.getLogger("converter")
    for _ in range(100):
        convert(logger)


async def prepare():
    await asyncio.sleep(0.02)
    return np.ones(2 * MIB, dtype=np.uint8)


async def serve():
    running = set()
    for _ in range(100):
        task = asyncio.create_task(prepare())
        running.add(task)
        if FIXED:
            task.add_done_callback(running.discard)
        await task


class Node:
    def __init__(self, parent):
        self.parent, self.children, self.planes = parent, [], np.ones(MIB // 2, dtype=np.uint8)


def tree():
    root = Node(None)
    for _ in range(100):
        for _ in range(4):
            root.children.append(Node(root))
        root = root.children[0]
        time.sleep(0.02)
        if FIXED:
            root.parent = None
            gc.collect()


{"atexit": trials, "handlers": handlers, "tasks": lambda: asyncio.run(serve()), "tree": tree}[sys.argv[1]]()
