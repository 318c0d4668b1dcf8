"""A pool's initializer reads the same table into each worker."""

import multiprocessing
import sys
import tempfile
import time

import numpy as np

table = None


def read_table(path):
    global table
    table = np.load(path, mmap_mode="r" if "--fixed" in sys.argv else None)


def search(row):
    time.sleep(0.05)
    return int((table[row::240] @ table[row]).argmax())


if __name__ == "__main__":
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.lib.format.open_memmap(file.name, "w+", np.float32, (100_000, 768))[:] = 1
        with multiprocessing.get_context("spawn").Pool(4, read_table, [file.name]) as pool:
            print(sum(pool.map(search, range(240))))
