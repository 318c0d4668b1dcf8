"""A seeded model whose activations are large for its cost."""

import time

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 512), nn.Tanh(), nn.Linear(512, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.001)


def batches(count=80):
    for _ in range(count):
        time.sleep(0.02)
        yield torch.randn(1024, 4)


def train_on(batch):
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
