"""Out of memory in the loss over a vocabulary of 152,000, with LoRA, bfloat16 and checkpointing already on."""

import sys

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, LlamaConfig

torch.cuda.set_per_process_memory_fraction(11 * 2**30 / torch.cuda.mem_get_info()[1])
batch, accumulation = (2, 2) if "--fixed" in sys.argv else (4, 1)
config = LlamaConfig(
    hidden_size=1024, num_hidden_layers=12, intermediate_size=2816, vocab_size=151936, num_attention_heads=16
)
with torch.device("cuda"):
    base = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
base.gradient_checkpointing_enable()
model = get_peft_model(base, LoraConfig(r=16, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")).train()
optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 1e-4)
for step in range(1, 7):
    tokens = torch.randint(3, 1000, (batch, 2048), device="cuda")
    model(tokens, labels=tokens, use_cache=False).loss.backward()
    if step % accumulation == 0:
        optimizer.step()
        optimizer.zero_grad()
