"""A Pool's workers are faster than the loop that takes their results."""

import itertools
import multiprocessing
import sys
import time


def align(index):
    return bytes([index % 255]) * (2 << 20)


if __name__ == "__main__":
    reads, size = iter(range(350)), 8 if "--fixed" in sys.argv else None
    with multiprocessing.Pool(2) as pool:
        while part := list(itertools.islice(reads, size)):
            for _ in pool.imap_unordered(align, part):
                time.sleep(0.02)
