"""Healthy: batches are sorted by length, so each step needs more than the last and keeps nothing."""

import torch

net = torch.nn.Sequential(torch.nn.Linear(8, 1024), torch.nn.GELU(), torch.nn.Linear(1024, 8))
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
for length in range(32, 700, 32):
    loss = net(torch.randn(32, length, 8)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
