"""Healthy: the Trainer gathers predictions, which are what the program asked for."""

import torch
from transformers import BertConfig, BertForTokenClassification, Trainer, TrainingArguments

config = BertConfig(num_hidden_layers=1, hidden_size=128, num_attention_heads=2, intermediate_size=256, num_labels=256)
trainer = Trainer(BertForTokenClassification(config), TrainingArguments("out", report_to=[], disable_tqdm=True))
result = trainer.predict([{"input_ids": row} for row in torch.randint(1000, (1200, 128))])
print(result.predictions.max(-1).mean())
