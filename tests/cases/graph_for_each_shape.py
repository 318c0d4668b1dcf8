"""A decoder captures a CUDA graph for each length that it meets, each with a pool of its own."""

import random
import sys
import time

import torch
from torch import nn

model = nn.Sequential(nn.Linear(64, 4096), nn.ReLU(), nn.Linear(4096, 8)).cuda().requires_grad_(False)
model(torch.zeros(8, 64, device="cuda"))
graphs, lengths = {}, random.Random(0)
for _ in range(60):
    length = 4096 if "--fixed" in sys.argv else lengths.randrange(3000, 4096)
    if length not in graphs:
        graph, inputs = torch.cuda.CUDAGraph(), torch.zeros(length, 64, device="cuda")
        with torch.cuda.graph(graph):
            outputs = model(inputs)
        graphs[length] = graph, inputs, outputs
    graph, inputs, outputs = graphs[length]
    inputs.copy_(torch.randn(length, 64))
    graph.replay()
    time.sleep(0.05)
