"""Shards are made in memory and joined. Arrow borrows each NumPy array, which then has no Python holder."""

import sys
import tempfile

import numpy as np
from datasets import Dataset, concatenate_datasets, load_from_disk

with tempfile.TemporaryDirectory() as folder:
    everything = Dataset.from_dict({"value": np.zeros(1)})
    for shard in range(60):
        part = Dataset.from_dict({"value": np.random.rand(1_000_000)})
        if "--fixed" in sys.argv:
            part.save_to_disk(f"{folder}/{shard}")
            part = load_from_disk(f"{folder}/{shard}")
        everything = concatenate_datasets([everything, part])
