"""A model is deleted and the cache emptied, but the graph that was captured from it is still there."""

import sys
import time

import torch
from torch import nn

model = nn.Sequential(nn.Linear(64, 8192), nn.ReLU(), nn.Linear(8192, 8)).cuda().requires_grad_(False)
inputs, graph = torch.zeros(16384, 64, device="cuda"), torch.cuda.CUDAGraph()
model(inputs[:8])
with torch.cuda.graph(graph):
    outputs = model(inputs)
for _ in range(10):
    graph.replay()
del model
if "--fixed" in sys.argv:
    del graph, outputs
torch.cuda.empty_cache()
for _ in range(60):
    torch.randn(512, 1024).sum()
    time.sleep(0.05)
