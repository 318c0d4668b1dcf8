"""Each validation keeps its graphs, and lets go of them when it returns."""

import sys

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
net = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.GELU(), torch.nn.Linear(512, 1)).to(DEVICE)
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)


def validate():
    losses = []
    with torch.set_grad_enabled("--fixed" not in sys.argv):
        for _ in range(400):
            losses.append(net(torch.randn(128, 256, device=DEVICE)).square().mean())
    return torch.stack(losses).mean().item()


for _ in range(3):
    for _ in range(600):
        optimizer.zero_grad()
        net(torch.randn(128, 256, device=DEVICE)).square().mean().backward()
        optimizer.step()
    print(validate())
