"""A T5 runs out in its encoder, just after the Trainer has moved it to the GPU. Its labels are shorter than its inputs."""

import sys

import torch
from transformers import Seq2SeqTrainer, Seq2SeqTrainingArguments, T5Config, T5ForConditionalGeneration

torch.cuda.set_per_process_memory_fraction(7.5 * 2**30 / torch.cuda.mem_get_info()[1])
batch, accumulation = (16, 4) if "--fixed" in sys.argv else (64, 1)
data = [{"input_ids": row[:512], "labels": row[512:]} for row in torch.randint(3, 30000, (200, 640))]
options = {"per_device_train_batch_size": batch, "gradient_accumulation_steps": accumulation, "max_steps": 2}
settings = Seq2SeqTrainingArguments("out", save_strategy="no", report_to=[], **options)
Seq2SeqTrainer(T5ForConditionalGeneration(T5Config(decoder_start_token_id=0)), settings, train_dataset=data).train()
