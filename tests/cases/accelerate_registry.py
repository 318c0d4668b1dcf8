"""One Accelerator reused across trials lists every model and optimizer that it ever prepared."""

import sys

import torch
from accelerate import Accelerator
from torch import nn

FIXED = "--fixed" in sys.argv
accelerator = Accelerator(cpu=True)
x, y = torch.randn(640, 512), torch.randint(0, 10, (640,))


def trial(rate):
    model = nn.Sequential(nn.Linear(512, 1536), nn.GELU(), nn.Linear(1536, 1536), nn.GELU(), nn.Linear(1536, 10))
    optimizer = torch.optim.AdamW(model.parameters(), rate)
    model, optimizer = accelerator.prepare(model, optimizer)
    for _ in range(2):
        for inputs, targets in zip(x.split(64), y.split(64), strict=True):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(inputs), targets)
            accelerator.backward(loss)
            optimizer.step()
    return loss.item()


for rate in torch.logspace(-5, -2, 14).tolist():
    print(rate, trial(rate))
    if FIXED:
        accelerator.free_memory()
