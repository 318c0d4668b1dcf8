"""Data frames whose memory is in a library's own allocator: Arrow's under pandas, and that of Polars."""

import sys
import tempfile
import time

import numpy as np

FIXED = "--fixed" in sys.argv
scored, seen = {}, []


def columns(rows):
    return {name: np.random.default_rng().random(rows) for name in "abcd"}


def pandas_kept(path):
    import pandas as pd

    pd.DataFrame(columns(400_000)).to_parquet(path)
    for day in range(40):
        frame = pd.read_parquet(path)
        scored[day] = frame["a"].mean() if FIXED else frame
        time.sleep(0.08)


def pandas_read_again(path):
    import pandas as pd

    pd.DataFrame(columns(12_000_000)).to_parquet(path)
    for _ in range(5):
        print(pd.read_parquet(path)["a"].mean())


def polars_kept(_):
    import polars as pl

    frame = pl.DataFrame(columns(400_000))
    for factor in range(50):
        scaled = frame * factor
        seen.append(scaled["a"].mean() if FIXED else scaled)
        time.sleep(0.08)


def polars_queried(path):
    import polars as pl

    pl.DataFrame(columns(12_000_000)).write_parquet(path)
    frame = pl.read_parquet(path)
    for step in range(30):
        print(frame.filter(pl.col("a") > step / 30)["b"].mean())


with tempfile.NamedTemporaryFile() as file:
    globals()[sys.argv[1]](file.name)
