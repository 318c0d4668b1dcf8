"""Healthy: `generate` gathers each token's scores, which the program asked for and uses."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel

model = GPT2LMHeadModel(GPT2Config(n_layer=2, n_embd=256, n_head=4)).eval()
options = {"min_new_tokens": 200, "max_new_tokens": 200, "output_scores": True, "return_dict_in_generate": True}
answer = model.generate(torch.randint(1000, (4, 8)), **options)
print(sum(scores.softmax(-1).max().item() for scores in answer.scores))
