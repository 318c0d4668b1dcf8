"""A whole Parquet file is read for one of its columns."""

import sys
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

names = [f"column_{index}" for index in range(16)]
with tempfile.NamedTemporaryFile() as file:
    part = pa.table({name: np.arange(100_000.0) for name in names})
    with pq.ParquetWriter(file.name, part.schema) as writer:
        for _ in range(32):
            writer.write_table(part)
    events = pq.read_table(file.name, columns=names[:1] if "--fixed" in sys.argv else None)
print(events["column_0"].to_numpy().mean())
