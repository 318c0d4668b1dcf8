"""Healthy: a bounded buffer fills, then stays level."""

import collections
import time

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

replay = collections.deque(maxlen=75)
for _ in range(300):
    replay.append(torch.ones(1024, 1024, device=DEVICE))
    time.sleep(0.02)
