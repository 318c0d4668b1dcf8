"""torch.profiler wraps the whole training loop with no schedule, so every event stays in memory."""

import sys

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile, schedule

FIXED = "--fixed" in sys.argv
model = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), 4)
optimizer = torch.optim.AdamW(model.parameters())
window = schedule(wait=1, warmup=1, active=3, repeat=1) if FIXED else None

with profile(activities=[ProfilerActivity.CPU], schedule=window, record_shapes=True, profile_memory=True) as profiler:
    for _ in range(45):
        batch = torch.randn(16, 48, 64)
        loss = (model(batch) - batch).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        profiler.step()
print("done", loss.item())
