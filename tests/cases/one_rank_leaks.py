"""Under torchrun, only the rank that logs keeps growing."""

import sys
import time

import torch
import torch.distributed as dist

FIXED = "--fixed" in sys.argv

dist.init_process_group("gloo")
net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 4096))
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
samples = []
for _ in range(80):
    logits = net(torch.randn(256, 16))
    optimizer.zero_grad()
    logits.square().mean().backward()
    optimizer.step()
    if dist.get_rank() == 1 and not FIXED:
        samples.append(logits.detach())
    time.sleep(0.04)
dist.destroy_process_group()
