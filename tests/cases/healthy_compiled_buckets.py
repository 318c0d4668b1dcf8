"""Healthy: a deep compiled BERT gets inputs that are padded to four lengths. Compiling is nearly all of the work."""

import torch
from transformers import BertConfig, BertModel

config = BertConfig(hidden_size=64, num_attention_heads=2, intermediate_size=64, num_hidden_layers=40, vocab_size=100)
model = torch.compile(BertModel(config).eval(), backend="aot_eager", dynamic=False)
with torch.no_grad():
    for step in range(80):
        model(torch.randint(100, (2, 8 << step % 4)))
