"""Healthy: each episode's log-probabilities keep their graphs until that episode's backward()."""

import torch

policy = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.Tanh(), torch.nn.Linear(512, 4))
optimizer = torch.optim.SGD(policy.parameters(), lr=0.01)


def play():
    log_probabilities = []
    for _ in range(400):
        log_probabilities.append(policy(torch.randn(128, 256)).log_softmax(-1)[:, 0].mean())
    return torch.stack(log_probabilities)


for _ in range(4):
    optimizer.zero_grad()
    (-play().sum()).backward()
    optimizer.step()
