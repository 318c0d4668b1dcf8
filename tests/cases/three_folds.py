"""Cross-validation keeps each fold's model by accident, through the closure that it files with the score."""

import sys

import torch

FIXED = "--fixed" in sys.argv


def run_fold(results):
    model = torch.nn.Sequential(torch.nn.Linear(6000, 6000), torch.nn.ReLU(), torch.nn.Linear(6000, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(6):
        loss = model(torch.randn(8, 6000)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    describe = repr(model) if FIXED else lambda: repr(model)
    results.append({"score": loss.item(), "describe": describe})


results = []
for _ in range(3):
    run_fold(results)
print(min(result["score"] for result in results))
