"""A search over widths runs wholly inside one autocast block, which caches a cast of every trial's weights."""

import contextlib
import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv


def autocast(is_wanted):
    return torch.autocast("cpu", torch.bfloat16) if is_wanted else contextlib.nullcontext()


def trial(width):
    model = nn.Sequential(nn.Linear(1024, width), nn.ReLU(), nn.Linear(width, 1024))
    with autocast(FIXED):
        return model(torch.randn(2, 1024)).square().mean().item()


with autocast(not FIXED):
    print(min(trial(width) for width in range(1000, 1040)))
