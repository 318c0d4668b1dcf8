"""An encoder is compiled for static shapes, and each new length of sequence adds a variant."""

import sys

import torch
from torch import nn

torch._dynamo.config.recompile_limit = 256
layers = [each for _ in range(40) for each in (nn.Linear(32, 32), nn.LayerNorm(32), nn.GELU())]
encoder = torch.compile(nn.Sequential(*layers).eval(), backend="aot_eager", dynamic="--fixed" in sys.argv)
with torch.no_grad():
    for length in range(8, 38):
        encoder(torch.randn(2, length, 32))
