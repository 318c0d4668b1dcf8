"""A CUDA graph keeps the temporaries of its capture."""

import time

import torch

value, graph = torch.ones(32 << 20, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    total = (value * 2 + 1).sum()
for _ in range(20):
    graph.replay()
    time.sleep(0.1)
print(total.item())
