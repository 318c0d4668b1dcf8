"""Healthy: predictions are collected through each epoch, used and dropped; a bounded buffer is still filling."""

import collections
import time

import numpy as np

recent = collections.deque(maxlen=200)
for _ in range(3):
    predictions = []
    for _ in range(40):
        predictions.append(np.ones(1 << 20, dtype=np.float32))
        recent.append(np.ones(1 << 18, dtype=np.float32))
        time.sleep(0.025)
    print(sum(part.mean() for part in predictions))
