"""Each trial's result has a bound method, where its value was meant, and so keeps the trial's optimizer."""

import sys

import torch


def trial(rate):
    model = torch.nn.Sequential(*(torch.nn.Linear(1000, 1000) for _ in range(6)))
    optimizer = torch.optim.Adam(model.parameters(), rate)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
    for _ in range(10):
        loss = model(torch.randn(16, 1000)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
    return {"loss": loss.item(), "rate": scheduler.get_last_lr() if "--fixed" in sys.argv else scheduler.get_last_lr}


results = {}
for rate in (1e-1, 3e-2, 1e-2, 3e-3, 1e-3, 3e-4):
    results[rate] = trial(rate)
print(min(results, key=lambda rate: results[rate]["loss"]))
