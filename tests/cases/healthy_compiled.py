"""Healthy: a compiled model trains after a long compilation."""

import torch

net = torch.nn.Sequential(
    torch.nn.Linear(256, 1024), torch.nn.GELU(), torch.nn.LayerNorm(1024), torch.nn.Linear(1024, 1)
)
compiled, optimizer = torch.compile(net), torch.optim.AdamW(net.parameters())
for _ in range(200):
    loss = compiled(torch.randn(512, 256)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
