"""Validation without no_grad keeps every activation, until the GPU is full."""

import sys
import time

import torch

torch.cuda.set_per_process_memory_fraction((2 << 30) / torch.cuda.get_device_properties(0).total_memory)
net = torch.nn.Sequential(torch.nn.Linear(1024, 4096), torch.nn.GELU(), torch.nn.Linear(4096, 1)).cuda()


def validate():
    losses = []
    with torch.set_grad_enabled("--fixed" not in sys.argv):
        for _ in range(100):
            losses.append(net(torch.randn(1024, 1024, device="cuda")).mean())
            time.sleep(0.05)
    return torch.stack(losses).mean().item()


print(validate())
