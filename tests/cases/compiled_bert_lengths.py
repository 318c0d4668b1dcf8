"""BERT is compiled anew for each length, and no one holder has much of what its variants keep."""

import sys

import torch
from transformers import BertConfig, BertModel

torch._dynamo.config.recompile_limit = 256
config = BertConfig(hidden_size=64, num_attention_heads=2, intermediate_size=64, num_hidden_layers=6, vocab_size=100)
model = torch.compile(BertModel(config).eval(), backend="aot_eager", dynamic="--fixed" in sys.argv)
with torch.no_grad():
    for length in range(8, 48):
        model(torch.randint(100, (2, length)))
