"""Out of memory with no leak: one slow pass over the layers, outside any forward(), does not fit."""

import time

import torch

torch.cuda.set_per_process_memory_fraction((2 << 30) / torch.cuda.get_device_properties(0).total_memory)
layers = torch.nn.Sequential(*[torch.nn.Linear(1024, 1024) for _ in range(48)]).cuda()
hidden = torch.randn(16384, 1024, device="cuda")
for layer in layers:
    hidden = layer(hidden)
    time.sleep(0.08)
