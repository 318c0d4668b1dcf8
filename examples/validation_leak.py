"""A validation loop whose memory climbs with every batch. docs/tutorial.md finds out why."""

import time

import torch

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(64, 2048), torch.nn.ReLU(), torch.nn.Linear(2048, 1))


def validate() -> torch.Tensor | float:
    model.eval()
    losses = []
    for _ in range(100):
        inputs, targets = torch.randn(512, 64), torch.randn(512, 1)
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        losses.append(loss)
        time.sleep(0.02)
    return sum(losses) / len(losses)


print(f"validation loss {validate():.1f}")
