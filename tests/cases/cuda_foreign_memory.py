"""nvidia-smi climbs while PyTorch's own counters stay flat."""

import sys
import time

import cupy
import torch

weights = torch.ones(16 << 20, device="cuda")
spectra = []
for _ in range(60):
    spectrum = cupy.zeros(16 << 20, dtype="uint8")
    if "--fixed" not in sys.argv:
        spectra.append(spectrum)
    time.sleep(0.07)
