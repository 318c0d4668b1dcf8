"""Memory saw-tooths: batches die only when the cycle collector happens to run."""

import sys
import time
import weakref

import torch

FIXED = "--fixed" in sys.argv
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Timer:
    def __init__(self, owner):
        self.owner = weakref.ref(owner) if FIXED else owner


class Batch:
    def __init__(self):
        self.images = torch.ones(2, 1024, 1024, device=DEVICE)
        self.timer = Timer(self)


for _ in range(120):
    Batch().images.mean().item()
    time.sleep(0.04)
