"""A streamed dataset's shuffle buffer is filled and halved again and again. Its items are no temporaries of their line."""

import datasets
import numpy as np


def examples():
    for _ in range(12_000):
        yield {"audio": np.random.default_rng().random(20_000).tobytes()}


total = 0
for example in datasets.IterableDataset.from_generator(examples).shuffle(buffer_size=2500, seed=1):
    total += len(example["audio"])
print(total)
