"""Training resumes from a checkpoint that has the optimizer's state too, and a variable keeps it."""

import tempfile
import time

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

net = torch.nn.Sequential(*[torch.nn.Linear(2048, 2048, device=DEVICE) for _ in range(6)])
optimizer = torch.optim.AdamW(net.parameters())


def train(steps):
    for _ in range(steps):
        net(torch.ones(1, 2048, device=DEVICE)).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        time.sleep(0.1)


train(1)
with tempfile.NamedTemporaryFile(suffix=".pt") as file:
    torch.save({"optimizer": optimizer.state_dict(), "model": net.state_dict()}, file.name)
    optimizer.state.clear()
    saved = torch.load(file.name)
net.load_state_dict(saved["model"])
optimizer.load_state_dict(saved["optimizer"])
train(10)
