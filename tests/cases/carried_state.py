"""A recurrent state is carried from step to step with its graph."""

import sys
import time

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

cell = torch.nn.RNNCell(16, 64).to(DEVICE)
state = torch.zeros(8192, 64, device=DEVICE)
for _ in range(100):
    state = cell(torch.randn(8192, 16, device=DEVICE), state.detach() if "--fixed" in sys.argv else state)
    time.sleep(0.02)
