"""No Python object holds these tensors and gc.collect() frees nothing: the cycle runs through C++."""

import gc
import sys
import time
import warnings

import torch

FIXED = "--fixed" in sys.argv
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
warnings.simplefilter("ignore")


def saliency():
    image = torch.ones(1024, 1024, device=DEVICE, requires_grad=True)
    score = (image * 2).tanh().sum()
    if FIXED:
        return torch.autograd.grad(score, image, create_graph=True)[0].abs().max().item()
    score.backward(create_graph=True)
    return image.grad.abs().max().item()


for step in range(40):
    saliency()
    if step % 10 == 0:
        gc.collect()
    time.sleep(0.1)
