"""A training loop that keeps a slice of every batch's features for a plot. Try `memwhy run` on it."""

import time

import torch


class Monitor:
    def __init__(self) -> None:
        self.first_features: list[torch.Tensor] = []

    def log(self, features: torch.Tensor) -> None:
        self.first_features.append(features[0].detach().cpu())


encoder, head = torch.nn.Linear(64, 2048), torch.nn.Linear(2048, 1)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.01)
monitor = Monitor()
for _ in range(100):
    features = encoder(torch.randn(512, 64))
    loss = head(features).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    monitor.log(features)
    time.sleep(0.02)
print(f"final loss {loss.item():.4f}")
