"""Inference with gradients on, so that every layer's activations are kept."""

import sys

import torch
from transformers import BertConfig, BertModel

torch.cuda.set_per_process_memory_fraction(6 * 2**30 / torch.cuda.mem_get_info()[1])
with torch.device("cuda"):
    model = BertModel(BertConfig()).eval()
with torch.set_grad_enabled("--fixed" not in sys.argv):
    model(torch.randint(3, 1000, (64, 512), device="cuda")).pooler_output.cpu()
