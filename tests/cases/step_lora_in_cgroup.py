"""A LoRA fine-tune of distilgpt2 that the kernel kills in its first forward pass."""

import sys

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

batch, accumulation = (4, 8) if "--fixed" in sys.argv else (32, 1)
model = get_peft_model(AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), LoraConfig(task_type="CAUSAL_LM"))
data = [{"input_ids": row, "labels": row} for row in torch.randint(3, 50000, (512, 128))]
options = {"per_device_train_batch_size": batch, "gradient_accumulation_steps": accumulation, "use_cpu": True}
Trainer(
    model, TrainingArguments("out", max_steps=2, save_strategy="no", report_to=[], **options), train_dataset=data
).train()
