"""A leak fills the GPU, and the program skips every step from then on."""

import contextlib
import time

import torch

torch.cuda.set_per_process_memory_fraction((2 << 30) / torch.cuda.get_device_properties(0).total_memory)
results = []
for _ in range(150):
    with contextlib.suppress(torch.OutOfMemoryError):
        results.append(torch.ones(16 << 20, device="cuda"))
    time.sleep(0.03)
