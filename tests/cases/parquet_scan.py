"""A Parquet file is read a batch at a time, and Arrow still comes to have all of it."""

import sys
import tempfile
import time

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

FIXED = "--fixed" in sys.argv


def score(batch):
    time.sleep(0.025)
    return batch.column("a").to_numpy().sum()


with tempfile.NamedTemporaryFile() as file:
    part = pa.table({name: np.random.default_rng().random(250_000) for name in "abcd"})
    with pq.ParquetWriter(file.name, part.schema) as writer:
        for _ in range(80):
            writer.write_table(part)
    total = 0
    if "dataset" in sys.argv and not FIXED:
        for batch in ds.dataset(file.name).to_batches():
            total += score(batch)
    else:
        for batch in pq.ParquetFile(file.name, pre_buffer=not FIXED).iter_batches(125_000):
            total += score(batch)
print(total)
