"""No tensor leaks: a dictionary of plain Python objects does."""

import sys
import time

import torch

FIXED = "--fixed" in sys.argv


class Tracker:
    history = {}

    def log(self, step, scores):
        self.history[0 if FIXED else step] = scores.tolist()


tracker = Tracker()
for step in range(200):
    tracker.log(step, torch.rand(40_000))
    time.sleep(0.02)
