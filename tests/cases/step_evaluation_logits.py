"""The Trainer joins every evaluation batch's logits until the card is full."""

import sys

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

torch.cuda.set_per_process_memory_fraction(9 * 2**30 / torch.cuda.mem_get_info()[1])
with torch.device("cuda"):
    model = GPT2LMHeadModel(GPT2Config())
Trainer(
    model,
    TrainingArguments("out", per_device_eval_batch_size=4, report_to=[], disable_tqdm=True),
    eval_dataset=[{"input_ids": row, "labels": row} for row in torch.randint(0, 50257, (600, 128))],
    compute_metrics=lambda result: {"rows": len(result.predictions)},
    preprocess_logits_for_metrics=(lambda logits, labels: logits.argmax(-1)) if "--fixed" in sys.argv else None,
).evaluate()
