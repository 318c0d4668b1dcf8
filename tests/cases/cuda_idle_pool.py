"""CuPy's pool keeps what the preprocessing needed, all through the training."""

import sys

import cupy
import torch

table = cupy.ones((20_000, 20_000), cupy.float32)
features = torch.from_dlpack(table[:, :64].copy()).clone()
del table
if "--fixed" in sys.argv:
    cupy.get_default_memory_pool().free_all_blocks()
model = torch.nn.Linear(64, 1).cuda()
for _ in range(3000):
    model(features).square().mean().backward()
