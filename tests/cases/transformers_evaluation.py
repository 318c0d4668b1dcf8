"""The Trainer gathers the logits of a whole evaluation set."""

import sys
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments


def collate(rows):
    time.sleep(0.04)
    return {"input_ids": torch.stack(rows), "labels": torch.stack(rows)}


Trainer(
    model=GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=32, n_head=2, vocab_size=8192)),
    args=TrainingArguments("out", per_device_eval_batch_size=1, report_to=[], disable_tqdm=True),
    data_collator=collate,
    compute_metrics=lambda prediction: {"rows": len(prediction.label_ids)},
    preprocess_logits_for_metrics=(lambda logits, labels: logits.argmax(-1)) if "--fixed" in sys.argv else None,
).evaluate(list(torch.randint(1000, (80, 64))))
