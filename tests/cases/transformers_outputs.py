"""Whole model outputs are kept for the sake of one token each."""

import sys
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=32, n_head=2, vocab_size=16384)).to(DEVICE).eval()
results = []
with torch.no_grad():
    for _ in range(64):
        output = model(torch.randint(1000, (1, 64), device=DEVICE))
        results.append(output.logits[:, -1].argmax(-1).item() if "--fixed" in sys.argv else output)
        time.sleep(0.04)
