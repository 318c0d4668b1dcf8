"""Healthy: data loaded once, lazy optimizer state, and a short list of floats."""

import time

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

dataset = [torch.randn(16, 64, 256) for _ in range(200)]
layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
net = torch.nn.TransformerEncoder(layer, 2).to(DEVICE)
optimizer = torch.optim.AdamW(net.parameters())
losses = []
deadline = time.monotonic() + 6
while time.monotonic() < deadline:
    loss = net(dataset[len(losses) % len(dataset)].to(DEVICE)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
