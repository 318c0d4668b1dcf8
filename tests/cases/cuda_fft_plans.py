"""Each new length of signal makes cuFFT a new plan."""

import random
import sys

import torch

if "--fixed" in sys.argv:
    torch.backends.cuda.cufft_plan_cache[0].max_size = 4
random.seed(0)
for _ in range(200):
    torch.fft.rfft(torch.randn(4, random.randint(48_000, 320_000), device="cuda")).abs().max().item()
