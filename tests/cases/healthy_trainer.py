"""Healthy: a fine-tune of a pretrained model with the Trainer, with evaluation and a checkpoint."""

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

NAME = "sentence-transformers/all-MiniLM-L6-v2"

tokenizer = AutoTokenizer.from_pretrained(NAME)
lengths = torch.randint(2, 20, (320,)).tolist()
rows = [{**tokenizer("a fine film " * length), "label": length % 2} for length in lengths]
Trainer(
    model=AutoModelForSequenceClassification.from_pretrained(NAME),
    args=TrainingArguments("out", num_train_epochs=2, eval_strategy="epoch", report_to=[], disable_tqdm=True),
    processing_class=tokenizer,
    train_dataset=rows[:256],
    eval_dataset=rows[256:],
).train()
