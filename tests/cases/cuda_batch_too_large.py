"""Out of memory with no leak: one batch's activations do not fit."""

import sys
import time

import torch

torch.cuda.set_per_process_memory_fraction((2 << 30) / torch.cuda.get_device_properties(0).total_memory)
net = torch.nn.Sequential(
    *[layer for _ in range(12) for layer in (torch.nn.Linear(1024, 1024), torch.nn.GELU())]
).cuda()
optimizer = torch.optim.AdamW(net.parameters())
for rows in [1024] * 40 + [4096 if "--fixed" in sys.argv else 32768]:
    loss = net(torch.randn(rows, 1024, device="cuda")).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    time.sleep(0.08)
