"""Each batch's filtered table is kept, though only its length is used."""

import sys
import time

import pyarrow as pa
import pyarrow.compute as pc

values, seen, rows = pa.table({"value": pa.array(range(500_000))}), [], 0
for step in range(120):
    matches = values.filter(pc.field("value") > step)
    rows += len(matches)
    seen.append(len(matches) if "--fixed" in sys.argv else matches)
    time.sleep(0.03)
