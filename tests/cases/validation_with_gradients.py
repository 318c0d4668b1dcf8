"""Validation without no_grad, through a custom Function, a checkpoint and an in-place slice."""

import sys
import time

import torch
from torch.utils.checkpoint import checkpoint

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value):
        ctx.save_for_backward(value)
        return value * value

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient * ctx.saved_tensors[0]


def score(weight):
    """Its graph keeps four tensors of 1 MiB, each in another way."""
    hidden = Square.apply(weight + 1)
    hidden = checkpoint(lambda value: value.sin().cos(), hidden, use_reentrant=False)
    result = torch.zeros(2, len(weight), device=DEVICE)
    result[0].copy_(hidden).sin_()
    return (result[1] + 1).exp().mean()


def validate():
    weight, losses = torch.ones(1 << 18, device=DEVICE, requires_grad=True), []
    with torch.set_grad_enabled("--fixed" not in sys.argv):
        for _ in range(70):
            losses.append(score(weight))
            time.sleep(0.04)


validate()
