"""Healthy: each worker loads the same model in RAM only to move it to its GPU."""

import time

import torch
from transformers import DistilBertModel


def serve(rank):
    model = DistilBertModel.from_pretrained("distilbert/distilbert-base-uncased", dtype=torch.float64)
    time.sleep(3)
    model.cuda()
    for _ in range(20):
        torch.ones(1 << 20, device="cuda")
        time.sleep(0.1)


if __name__ == "__main__":
    torch.multiprocessing.spawn(serve, nprocs=3)
