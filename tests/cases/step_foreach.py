"""Out of memory in AdamW's temporaries, on a card that its state nearly fills, with a batch of one."""

import sys

import torch
from transformers import GPT2Config, GPT2LMHeadModel

torch.cuda.set_per_process_memory_fraction(6.3 * 2**30 / torch.cuda.mem_get_info()[1])
with torch.device("cuda"):
    model = GPT2LMHeadModel(GPT2Config(n_embd=1024, n_layer=24, n_head=16))
optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused="--fixed" in sys.argv or None)
for _ in range(4):
    tokens = torch.randint(0, 50257, (1, 128), device="cuda")
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
