"""Volumes are handed to a pool of processes faster than it can save them."""

import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np


def save(volume):
    time.sleep(0.1)


if __name__ == "__main__":
    room = threading.Semaphore(4 if "--fixed" in sys.argv else 1000)
    with ProcessPoolExecutor(2) as executor:
        for index in range(150):
            room.acquire()
            executor.submit(save, np.full(1 << 20, index, np.float32)).add_done_callback(lambda _: room.release())
            time.sleep(0.01)
