"""One line takes the differences of all pairs, to keep only each point's nearest neighbour."""

import sys
import time

import numpy as np

points = np.random.default_rng(0).random((2500, 8))
parts = np.array_split(points, 50 if "--fixed" in sys.argv else 1)
nearest = np.concatenate([np.abs(part[:, None] - points).sum(-1).argsort(1)[:, 1].copy() for part in parts])
for _ in range(20):
    np.ones(100_000).sum()
    time.sleep(0.05)
