"""A batched datasets.map decodes 1000 images at a time. Arrow's pool fills only after the arrays have stopped rising."""

import sys
import tempfile

import numpy as np
from datasets import Dataset


def decode(batch):
    return {"pixels": [np.random.default_rng(each).random((3, 224, 224), dtype="float32") for each in batch["id"]]}


size = 50 if "--fixed" in sys.argv else 1000
with tempfile.TemporaryDirectory() as folder:
    images = Dataset.from_dict({"id": list(range(2500))})
    images.map(decode, batched=True, batch_size=size, writer_batch_size=size, cache_file_name=f"{folder}/images.arrow")
