"""A service makes a new CUDA stream for each request, and each stream gets a cache of its own."""

import sys

import torch
from torch import nn

model = nn.Sequential(nn.Linear(1024, 4096), nn.ReLU(), nn.Linear(4096, 10)).cuda()
shared = torch.cuda.Stream()


@torch.inference_mode()
def handle():
    with torch.cuda.stream(shared if "--fixed" in sys.argv else torch.cuda.Stream()):
        return model(torch.randn(4096, 1024, device="cuda")).sum().item()


for _ in range(200):
    handle()
