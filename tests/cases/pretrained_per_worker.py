"""Each of a pool's workers loads the same pretrained model, and converts it."""

import multiprocessing
import sys

import torch
from transformers import DistilBertModel


def load():
    return DistilBertModel.from_pretrained("distilbert/distilbert-base-uncased", dtype=torch.float64)


def start(shared):
    global model
    torch.set_num_threads(1)
    model = shared or load()


@torch.no_grad()
def embed(token):
    return model(torch.full((1, 8), token)).last_hidden_state.mean().item()


if __name__ == "__main__":
    shared = load().share_memory() if "--fixed" in sys.argv else None
    pool = multiprocessing.get_context("spawn").Pool(3, start, [shared])
    print(sum(pool.map(embed, range(300))))
    pool.close()
    pool.join()
