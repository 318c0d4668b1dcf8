"""Each call registers a hook, whose closure keeps that call's result, and none is removed."""

import sys
import time

import torch

net = torch.nn.Linear(4, 4)


def explain():
    heatmap = torch.ones(512, 1024)
    handle = net.register_forward_hook(lambda *_: None if heatmap.numel() else 0)
    net(torch.ones(4))
    if "--fixed" in sys.argv:
        handle.remove()


for _ in range(80):
    explain()
    time.sleep(0.03)
