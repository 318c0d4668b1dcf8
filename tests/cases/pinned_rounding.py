"""Offloaded weights of 136 MiB are pinned, each in a block of 256."""

import sys

import torch


def pinned(tensor):
    if "--fixed" not in sys.argv:
        return tensor.pin_memory()
    torch.cuda.cudart().cudaHostRegister(tensor.data_ptr(), tensor.nbytes, 0)
    return tensor


torch.zeros(1, device="cuda")
weights = [pinned(torch.ones(4096, 17408, dtype=torch.bfloat16)) for _ in range(6)]
for weight in weights:
    weight.to("cuda", non_blocking=True)
