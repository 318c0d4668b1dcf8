"""Many LoRA checkpoints are scored by loading each onto one base model."""

import sys

import torch
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM

with torch.device("cuda"):
    base = LlamaForCausalLM(
        LlamaConfig(hidden_size=1024, num_hidden_layers=4, intermediate_size=2048, num_attention_heads=8)
    )
model = get_peft_model(base, LoraConfig(r=256, target_modules="all-linear"))
model.save_pretrained("adapter")
tokens = torch.randint(1000, (4, 256), device="cuda")
for number in range(10):
    name = f"checkpoint_{number}"
    model.load_adapter("adapter", adapter_name=name)
    model.set_adapter(name)
    with torch.no_grad():
        print(model(tokens, labels=tokens).loss.item())
    if "--fixed" in sys.argv:
        model.set_adapter("default")
        model.delete_adapter(name)
