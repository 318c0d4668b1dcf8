"""A 1 MiB model goes to the GPU and the process grows by hundreds of MiB, or by gigabytes."""

import time

import torch

net = torch.nn.Sequential(*[torch.nn.Linear(512, 512)] * 1000)
time.sleep(1)
net.cuda()
with torch.no_grad():
    for _ in range(10):
        net(torch.randn(8, 512, device="cuda")).sum().item()
        time.sleep(0.3)
