"""Almost everything was freed, yet the process stays large."""

import ctypes
import sys
import time

import torch

frames, labels = [], []
for index in range(8000):
    frames.append(torch.ones(16_000))
    labels.append(torch.tensor([index]))
del frames
if "--fixed" in sys.argv:
    ctypes.CDLL("libc.so.6").malloc_trim(0)
for _ in range(100):
    torch.cat(labels[:100]).sum()
    time.sleep(0.05)
