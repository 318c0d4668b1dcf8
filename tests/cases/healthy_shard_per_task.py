"""Each of a pool's tasks reads its own shard into a global. The shards are of one shape, and are no copies."""

import multiprocessing
import tempfile
import time

import numpy as np

shard = None


def total(path):
    global shard
    shard = np.load(path)
    time.sleep(1.5)
    return float(shard.sum())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/{number}.npy" for number in range(8)]
        for number, path in enumerate(paths):
            np.save(path, np.full((20_000, 1000), number, np.float64))
        with multiprocessing.Pool(4) as pool:
            print(pool.map(total, paths, 1))
