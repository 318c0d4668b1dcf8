"""A table of features is kept as float64, although the model takes float32."""

import sys

import numpy as np

features = np.ones((500_000, 128), np.float32 if "--fixed" in sys.argv else np.float64)
for start in range(0, len(features), 5000):
    features[start : start + 5000].astype(np.float32).sum()
