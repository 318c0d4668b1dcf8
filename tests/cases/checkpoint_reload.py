"""Reloading weights needs room for the model twice."""

import sys
import tempfile
import time

import torch

FIXED = "--fixed" in sys.argv
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

net = torch.nn.Sequential(*[torch.nn.Linear(3000, 3000, dtype=torch.float64, device=DEVICE) for _ in range(6)])
with tempfile.NamedTemporaryFile(suffix=".pth") as file:
    torch.save(net.state_dict(), file.name)
    for _ in range(6):
        if FIXED:
            net.load_state_dict(torch.load(file.name, map_location="cpu", mmap=True))
        else:
            net.load_state_dict(torch.load(file.name))
        time.sleep(0.4)
