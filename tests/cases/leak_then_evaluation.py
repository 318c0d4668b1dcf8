"""A leak that lasts as long as training does, with a long evaluation after it."""

import sys
import time

import torch

net, seen = torch.nn.Linear(512, 1024), []
for _ in range(80):
    output = net(torch.ones(512, 512))
    output.mean().backward()
    seen.append(output.mean().item() if "--fixed" in sys.argv else output.detach())
    time.sleep(0.02)
with torch.no_grad():
    for _ in range(60):
        net(torch.ones(512, 512))
        time.sleep(0.02)
