"""A custom autograd Function stores its own output as a ctx attribute, a cycle through the graph node."""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv


class Squash(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        out = torch.tanh(x)
        if FIXED:
            ctx.save_for_backward(out)
        else:
            ctx.out = out
        return out

    @staticmethod
    def backward(ctx, grad):
        out = ctx.saved_tensors[0] if FIXED else ctx.out
        return grad * (1 - out * out)


first, second = nn.Linear(512, 1024), nn.Linear(1024, 10)
optimizer = torch.optim.SGD([*first.parameters(), *second.parameters()], 0.01)
for _ in range(600):
    x, y = torch.randn(256, 512), torch.randint(0, 10, (256,))
    loss = nn.functional.cross_entropy(second(Squash.apply(first(x))), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
