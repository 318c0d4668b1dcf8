"""Page-locked staging buffers are rounded up to a power of two and never given back."""

import sys
import time

import torch

for mib in (40, 70, 140, 300, 600):
    torch.ones(mib << 20, dtype=torch.uint8, pin_memory="--fixed" not in sys.argv).cuda()
    time.sleep(0.3)
time.sleep(4)
