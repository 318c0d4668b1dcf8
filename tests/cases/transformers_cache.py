"""One key-value cache serves every conversation."""

import sys
import time

import torch
from transformers import DynamicCache

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

cache = DynamicCache()
for _ in range(40):
    if "--fixed" in sys.argv:
        cache = DynamicCache()
    for layer in range(8):
        keys = torch.ones(1, 8, 128, 64, device=DEVICE)
        cache.update(keys, keys, layer)
    time.sleep(0.05)
