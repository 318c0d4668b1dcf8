"""A list of tiny embeddings weighs as much as every hidden state they were cut from."""

import sys
import time

import torch

FIXED = "--fixed" in sys.argv
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

embed = torch.nn.Embedding(1000, 256, device=DEVICE)
first_tokens = list(torch.zeros(100, 8, 256, device=DEVICE))
with torch.no_grad():
    for index in range(100):
        hidden = embed(torch.randint(1000, (8, 512), device=DEVICE))
        if FIXED:
            first_tokens[index].copy_(hidden[:, 0])
        else:
            first_tokens[index] = hidden[:, 0]
        time.sleep(0.04)
