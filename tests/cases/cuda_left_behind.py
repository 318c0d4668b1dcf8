"""The model goes to the CPU, and a plain attribute of it does not."""

import time

import torch


class Retriever(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = torch.nn.Linear(256, 256, device="cuda")
        self.index = torch.ones(200_000, 256, device="cuda")


retriever = Retriever().cpu()
time.sleep(2)
