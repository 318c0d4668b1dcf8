"""Out of memory in the Trainer's first update: a 1B Llama in float32, with AdamW."""

import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

torch.cuda.set_per_process_memory_fraction(12 * 2**30 / torch.cuda.mem_get_info()[1])
with torch.device("cuda"):
    model = LlamaForCausalLM(LlamaConfig(hidden_size=2048, num_hidden_layers=16, intermediate_size=5632))
data = [{"input_ids": row, "labels": row} for row in torch.randint(3, 1000, (200, 512))]
optim = "adafactor" if "--fixed" in sys.argv else "adamw_torch_fused"
settings = TrainingArguments(
    "out", per_device_train_batch_size=2, max_steps=4, save_strategy="no", report_to=[], optim=optim
)
Trainer(model, settings, train_dataset=data).train()
