"""Healthy: pandas reads files from a generator, and joins them."""

import numpy as np
import pandas as pd

pd.DataFrame(np.random.default_rng(0).integers(0, 999, (200_000, 20))).to_csv("day.csv")
days = pd.concat(pd.read_csv("day.csv") for _ in range(12))
print(days.groupby("0").mean().shape)
