"""A trial run of a long job keeps 16 KiB a step, which is little so far."""

import sys

import torch

net, snapshots = torch.nn.Linear(512, 512), []
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
for step in range(500_000):
    optimizer.zero_grad()
    net(torch.randn(64, 512)).square().mean().backward()
    optimizer.step()
    rows = net.weight.detach()[:8]
    snapshots.append(rows.norm().item() if "--fixed" in sys.argv else rows.clone())
    if step == 2500:
        break
