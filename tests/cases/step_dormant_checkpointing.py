"""Checkpointing is switched on, but the model is still in evaluation mode, as it is after loading."""

import sys

import torch
from transformers import LlamaConfig, LlamaModel

torch.cuda.set_per_process_memory_fraction(6 * 2**30 / torch.cuda.mem_get_info()[1])
with torch.device("cuda"):
    model = LlamaModel(
        LlamaConfig(hidden_size=1024, num_hidden_layers=16, intermediate_size=2816, use_cache=False)
    ).eval()
model.gradient_checkpointing_enable()
model.train("--fixed" in sys.argv)
optimizer = torch.optim.SGD(model.parameters(), 1e-4)
for _ in range(3):
    model(torch.randint(3, 1000, (1, 8192), device="cuda")).last_hidden_state.square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
