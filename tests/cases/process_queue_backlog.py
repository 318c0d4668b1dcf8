"""A decoder process puts frames on a multiprocessing.Queue, whose buffer is its own and has no bound."""

import multiprocessing
import sys
import time

import numpy as np


def decode(frames):
    for index in range(130):
        frames.put(np.full((1080, 1920, 3), index, np.uint8))
        time.sleep(0.005)
    frames.put(None)


if __name__ == "__main__":
    frames = multiprocessing.Queue(maxsize=4 if "--fixed" in sys.argv else 0)
    multiprocessing.Process(target=decode, args=(frames,)).start()
    while frames.get() is not None:
        time.sleep(0.04)
